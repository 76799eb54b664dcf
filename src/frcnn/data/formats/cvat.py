"""CVAT's own XML: one `annotations.xml`, of images or of tracks through a video's exported frames."""

import math
import re
from pathlib import Path

from lxml import etree

from frcnn.data.files import flag, number, peek, read_xml
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, split_in


def find(files: list[Path], folder: Folder) -> list[Path]:
    xml = [path for path in files if path.suffix.lower() == ".xml" and not folder.finder.has(path.stem)]
    return [path for path in xml if re.search(rb"<annotations[\s>]", peek(path))]


def read(files: list[Path], folder: Folder) -> Labels:
    labels = Labels()
    for path in files:
        if (root := read_xml(path)) is not None:
            _read_file(path, root, labels)
    return labels


def _read_file(path: Path, root: etree._Element, labels: Labels) -> None:
    declared = root.iterfind("meta/*/labels/label")
    labels.class_lists.append([it.findtext("name") or "" for it in declared if it.findtext("type") != "tag"])

    def new_entry(name: str, element: etree._Element) -> Entry:
        subset = (element.get("subset") or "").lower()
        split = subset if subset not in ("", "default") else split_in(path.stem)
        size = number(element.get("width")), number(element.get("height"))
        labels.entries.append(Entry(path, name, [], size, (split,) if split else ()))
        return labels.entries[-1]

    def add(entry: Entry, name: str, shape: etree._Element) -> None:
        if (box := _box(name, shape)) is not None:
            box.difficult = any(it.get("name") == "difficult" and flag(it.text) for it in shape)
            entry.boxes.append(box)
        elif shape.tag != "tag":
            labels.report("shape skipped", path, f"{entry.name}: '{name}' is a <{shape.tag}>, which has no box")

    for image in root.iterchildren("image"):
        entry = new_entry(image.get("name", ""), image)
        for shape in image.iterchildren(etree.Element):
            add(entry, shape.get("label", ""), shape)
    frames: dict[str, Entry] = {}
    for track in root.iterchildren("track"):
        for shape in track.iterchildren(etree.Element):
            name = f"frame_{shape.get('frame', '').zfill(6)}"
            if not flag(shape.get("outside")):
                frames[name] = frames.get(name) or new_entry(name, track)
                add(frames[name], track.get("label", ""), shape)


def _box(name: str, shape: etree._Element) -> Box | None:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key)) for key in keys]

    if shape.tag in ("polygon", "polyline"):
        return Box.around(name, [number(value) for value in re.split("[,;]", shape.get("points", ""))])
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return Box(name, x, y, x + width, y + height)
    angle = math.radians(number(shape.get("rotation") or "0") % 180)
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    elif shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle:
            return Box(name, x1, y1, x2, y2)
        x, y, rx, ry = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1) / 2, abs(y2 - y1) / 2
        dx, dy = rx * cos + ry * sin, rx * sin + ry * cos
    else:
        return None
    return Box(name, x - dx, y - dy, x + dx, y + dy)

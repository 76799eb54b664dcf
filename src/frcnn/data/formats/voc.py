"""Pascal VOC: an XML file for each image, as labelImg, CVAT and the VOC devkit write them."""

import re
from pathlib import Path

from lxml import etree

from frcnn.data.files import FileError, flag, number, peek, read_lines, read_xml
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, apply_split_lists

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(files: list[Path], folder: Folder) -> list[Path]:
    xml = [path for path in files if path.suffix.lower() == ".xml"]
    return [path for path in xml if folder.finder.has(path.stem) or re.search(rb"<annotation[\s>]", peek(path))]


def read(files: list[Path], folder: Folder) -> Labels:
    labels = Labels()
    labels.read_each(files, _read_file)
    apply_split_lists(labels, folder.split_lists(), folder.root)
    used = {box.name for entry in labels.entries for box in entry.boxes}
    for path in folder.ending(".txt"):
        if path.name == "labelmap.txt":  # CVAT's rows are name:colour:parts:actions
            labels.class_lists.append([row.rsplit(":", 3)[0] for row in read_lines(path) if not row.startswith("# ")])
        elif path.name == "classes.txt":  # labelImg's, which also holds its sample classes
            labels.class_lists.append([name for name in read_lines(path) if name in used])
    return labels


def _read_file(path: Path) -> Entry:
    root = read_xml(path)
    if root is None:
        return Entry(path, "", [], own_file=True)
    if root.tag != "annotation" and root.find("object") is None:
        raise FileError(path, f"is not VOC XML: its outer element is <{root.tag}>, not <annotation>")
    size = number(root.findtext("size/width")), number(root.findtext("size/height"))
    boxes = [_read_object(element) for element in root.iter("object") if len(element)]
    return Entry(path, (root.findtext("filename") or "").strip(), boxes, size, own_file=True)


def _read_object(element: etree._Element) -> Box:
    """Only direct children count: a <part> has a name and a box of its own."""
    texts = {child.tag: child.text for child in element}
    corners = {child.tag: child.text for bndbox in element.iterchildren("bndbox") for child in bndbox}
    x1, y1, x2, y2 = (number(corners.get(corner)) for corner in CORNERS)
    return Box(texts.get("name") or "", x1, y1, x2, y2, difficult=flag(texts.get("difficult")))

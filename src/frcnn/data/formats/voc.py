"""Pascal VOC: an XML file for each image, as labelImg, CVAT and the VOC devkit write them."""

import re
from pathlib import Path

from lxml import etree
from lxml.builder import E

from frcnn.data.files import FileError, flag, number, peek, read_lines, read_xml
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, apply_split_lists
from frcnn.data.output import Output, plain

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


def write(output: Output) -> None:
    stems = output.label_stems()
    for sample in output.dataset.samples:
        name = output.names[sample.image]
        root = E.annotation(
            E.folder("JPEGImages" if output.with_images else sample.image.parent.name),
            E.filename(name.name),
            E.size(E.width(str(sample.width)), E.height(str(sample.height)), E.depth("3")),
            E.segmented("0"),
            *(_object_element(box, score) for box, score in output.objects(sample)),
        )
        place = f"{'Annotations/' if output.with_images else ''}{stems[sample.image]}.xml"
        output.files[place] = etree.tostring(root, encoding="unicode", pretty_print=True)
        if output.with_images:
            output.files[f"JPEGImages/{name}"] = sample.image
    if output.with_images:
        output.files["labelmap.txt"] = "".join(f"{name}:::\n" for name in output.dataset.classes)
    if output.with_images or len(output.dataset.splits) > 1:
        for split, samples in output.splits().items():
            output.files[f"ImageSets/Main/{split}.txt"] = "".join(f"{stems[sample.image]}\n" for sample in samples)
    output.lose("crowd", "VOC has no crowd flag: {} crowd boxes are marked difficult.")
    output.lose("areas", "VOC holds boxes only: the COCO areas of {} objects, and any masks, are left out.")


def _object_element(box: Box, score: float | None) -> etree._Element:
    values = box.x1, box.y1, box.x2, box.y2
    return E.object(
        E.name(box.name),
        E.pose("Unspecified"),
        E.truncated("0"),
        E.difficult(str(int(box.difficult or box.crowd))),
        *([] if score is None else [E.score(str(score))]),
        E.bndbox(*(E(corner, str(plain(value))) for corner, value in zip(CORNERS, values, strict=True))),
    )

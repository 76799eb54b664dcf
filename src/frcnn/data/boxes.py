"""Checks and repairs one image's boxes against the image itself."""

import math

from frcnn.data.classes import tidy
from frcnn.data.images import ImageFacts
from frcnn.data.labels import Box, Entry, Labels

ROUNDING = 1.0  # pixels of overhang that rounding, or counting from 1, explains


def repair_boxes(entry: Entry, image: ImageFacts, labels: Labels) -> list[Box]:
    """The entry's usable boxes, changed in place to lie within the upright image, with their corners in order."""
    width, height = image.width, image.height

    def report(kind: str, detail: str) -> None:
        labels.report(kind, entry.source, detail if entry.own_file else f"{entry.name}: {detail}")

    def described(box: Box) -> str:
        return f"'{box.name}' at ({box.x1:g}, {box.y1:g}, {box.x2:g}, {box.y2:g})"

    if entry.fractions:
        for box in entry.boxes:
            box.x1, box.y1, box.x2, box.y2 = box.x1 * width, box.y1 * height, box.x2 * width, box.y2 * height
    declared = entry.size[0] > 0 and entry.size[1] > 0
    sideways = image.orientation >= 5 and width != height and not entry.fractions
    if sideways and (not declared or entry.size == (height, width)):
        fit_upright, fit_stored = _fit(entry.boxes, width, height), _fit(entry.boxes, height, width)
        if fit_stored and not fit_upright:
            report("boxes turned", f"they were drawn without EXIF orientation {image.orientation}, and now follow it")
            for box in entry.boxes:
                _turn(box, image)
        elif fit_stored and declared and entry.boxes:
            report("size differs", "the size is that before EXIF rotation; the boxes fit either way, and are kept")
    elif declared and entry.size != (width, height):
        report("size differs", f"declared as {entry.size[0]:g}x{entry.size[1]:g}, but the image is {width}x{height}")

    kept = []
    for box in entry.boxes:
        if not tidy(box.name):
            report("box dropped", f"{described(box)} has no class")
        elif 0 <= box.x1 < box.x2 <= width and 0 <= box.y1 < box.y2 <= height:
            kept.append(box)
        elif not math.isfinite(box.x1 + box.y1 + box.x2 + box.y2):
            report("box dropped", f"{described(box)} has a coordinate that is missing or not a number")
        elif box.x1 == box.x2 or box.y1 == box.y2:
            report("box dropped", f"{described(box)} has no area")
        else:
            (x1, x2), (y1, y2) = sorted((box.x1, box.x2)), sorted((box.y1, box.y2))
            if x2 <= 0 or y2 <= 0 or x1 >= width or y1 >= height:
                report("box dropped", f"{described(box)} lies outside the {width}x{height} image")
                continue
            if (x1, y1) != (box.x1, box.y1):
                report("corners sorted", f"{described(box)} had its corners reversed")
            if max(-x1, -y1, x2 - width, y2 - height) > ROUNDING:
                report("box clipped", f"{described(box)} overhung the {width}x{height} image")
            box.x1, box.y1, box.x2, box.y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            kept.append(box)
    return kept


def _fit(boxes: list[Box], width: int, height: int) -> bool:
    return not any(max(b.x1, b.x2) > width + ROUNDING or max(b.y1, b.y2) > height + ROUNDING for b in boxes)


def _turn(box: Box, image: ImageFacts) -> None:
    """From the stored pixels to the upright image. Orientations 5 to 8 are a transposition, then mirrorings."""
    box.x1, box.y1, box.x2, box.y2 = box.y1, box.x1, box.y2, box.x2
    if image.orientation in (6, 7):
        box.x1, box.x2 = image.width - box.x2, image.width - box.x1
    if image.orientation in (7, 8):
        box.y1, box.y2 = image.height - box.y2, image.height - box.y1

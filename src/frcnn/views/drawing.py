"""Boxes and their labels, drawn on an image."""

import colorsys
import hashlib
import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from frcnn.views.text import Colour, text_strip

HUES = [0, 25, 45, 70, 140, 180, 205, 235, 275, 305, 335, 360]  # degrees, in steps that look about equal


def draw_boxes(
    image: Image.Image,
    boxes: NDArray,
    names: Sequence[str],
    scores: NDArray | None = None,
    *,
    dashed: NDArray[np.bool_] | None = None,
) -> Image.Image:
    """An RGB copy with the (N, 4) xyxy boxes on it.

    Labels never cover each other: the best scores are placed first, and a label with no room left is left out.
    """
    canvas = image.convert("RGB")
    if not len(boxes):
        return canvas
    pen = ImageDraw.Draw(canvas)
    text_size = _text_size(canvas, boxes)
    line = round(text_size / 8)
    corners = np.clip(np.round(boxes), 0, np.tile(canvas.size, 2) - 1).astype(int).tolist()
    best_first = np.arange(len(names)) if scores is None else np.argsort(-scores, kind="stable")

    for i in reversed(best_first):
        if dashed is not None and dashed[i]:
            _dashed_rectangle(pen, corners[i], class_colour(names[i]), line)
        else:
            pen.rectangle(corners[i], outline=class_colour(names[i]), width=line)

    if min(canvas.size) < 3 * text_size:  # a label would hide the picture
        return canvas
    strip = lru_cache(text_strip)
    taken = np.zeros((canvas.height, canvas.width), bool)
    for i in best_first:
        text = names[i] if scores is None else f"{names[i]} {scores[i]:.2f}"
        colour = class_colour(names[i])
        _place(canvas, strip(text, text_size, canvas.width, _ink_on(colour), colour), corners[i], taken)
    return canvas


@cache
def class_colour(name: str) -> Colour:
    """A vivid colour that depends on the name alone, so a class looks the same in every picture."""
    step, saturation, value = (byte / 255 for byte in hashlib.sha3_256(name.encode()).digest()[:3])
    hue = np.interp(step, np.linspace(0, 1, len(HUES)), HUES) / 360
    red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(hue, 0.6 + 0.4 * saturation, 0.7 + 0.3 * value))
    return red, green, blue


def _text_size(image: Image.Image, boxes: NDArray) -> int:
    """In step with the image, but smaller where the objects are small, so as not to bury them."""
    side = math.sqrt(image.width * image.height)
    usual_box = np.median(boxes[:, 2:] - boxes[:, :2])
    return max(12, round(np.clip(usual_box / 3, side / 150, side / 50 + 5)))


def _ink_on(colour: Colour) -> Colour:
    red, green, blue = colour
    return (0, 0, 0) if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else (255, 255, 255)


def _dashed_rectangle(pen: ImageDraw.ImageDraw, box: list[int], colour: Colour, line: int) -> None:
    x1, y1, x2, y2 = box
    dash = 3 * line
    for x in range(x1, x2 + 1, 2 * dash):
        for y in (y1, y2):
            pen.line((x, y, min(x + dash, x2), y), colour, line)
    for y in range(y1, y2 + 1, 2 * dash):
        for x in (x1, x2):
            pen.line((x, y, x, min(y + dash, y2)), colour, line)


def _place(canvas: Image.Image, label: Image.Image, box: list[int], taken: NDArray[np.bool_]) -> None:
    """Paste the label on the first free spot along the box's left side, moved into the image where need be."""
    x1, y1, _, y2 = box
    x = min(x1, canvas.width - label.width)
    for top in (y1 - label.height, y1, y2 + 1, y2 + 1 - label.height):
        y = min(max(top, 0), canvas.height - label.height)
        spot = taken[y : y + label.height, x : x + label.width]
        if not spot.any():
            spot[:] = True
            canvas.paste(label, (x, y))
            return

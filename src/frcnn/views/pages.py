"""Self-contained HTML pages. Templates escape all that they are given, so a class or file name stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from frcnn.outputs import write_safely
from frcnn.views.drawing import class_colour


def write_page(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("frcnn.views"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"colour": css_colour, "percent": lambda share: "–" if share is None else f"{100 * share:.1f}"}
    text = pages.get_template(template).render(values)
    write_safely(path, lambda file: file.write(text.encode(errors="backslashreplace")))


def css_colour(name: str) -> str:
    return "#" + bytes(class_colour(name)).hex()


def data_url(image: Image.Image, format: str = "jpeg") -> str:
    image.save(file := io.BytesIO(), format, quality=85)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"

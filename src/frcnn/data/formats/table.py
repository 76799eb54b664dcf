"""Box CSV: a row for each box, as the TensorFlow tutorials, Roboflow, makesense.ai and spreadsheets write it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from frcnn.data.files import FileError, flag, number, peek, read_text
from frcnn.data.images import is_image
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, split_in

# Patterns for each column's header, once reduced to lower-case letters and digits. The first that matches wins.
HEADERS = {
    "image": ["(image|img)?file(name|path)?", "(image|img)(name|path)?|path", "(image|img)id|frame|name"],
    "class": ["(class|label|category)(name)?", "name|object|type|species|classes|labels", "(class|label|category)id"],
    "xmin": ["(bbox|box)?(xmin|minx|x1|left|xtl)"],
    "ymin": ["(bbox|box)?(ymin|miny|y1|top|ytl)"],
    "xmax": ["(bbox|box)?(xmax|maxx|x2|right|xbr)"],
    "ymax": ["(bbox|box)?(ymax|maxy|y2|bottom|ybr)"],
    "x": ["(bbox|box)?x"],
    "y": ["(bbox|box)?y"],
    "cx": ["x(c|center|centre)|(c|center|centre)x"],
    "cy": ["y(c|center|centre)|(c|center|centre)y"],
    "w": ["(bbox|box)(w|width)", "w", "width"],
    "h": ["(bbox|box)(h|height)", "h", "height"],
    "width": ["(image|img)(w|width)", "width"],
    "height": ["(image|img)(h|height)", "height"],
    "split": ["split|subset|set"],
    "difficult": ["difficult"],
    "crowd": ["(is)?crowd|isgroupof"],
}
BOXES = [("xmin", "ymin", "xmax", "ymax"), ("cx", "cy", "w", "h"), ("xmin", "ymin", "w", "h"), ("x", "y", "w", "h")]
HEADERLESS = {"image": 0, "xmin": 1, "ymin": 2, "xmax": 3, "ymax": 4, "class": 5}  # keras-retinanet's, and Roboflow's
GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 and 1.234 each have two meanings


def find(files: list[Path], folder: Folder) -> list[Path]:
    tables = [path for path in files if path.suffix.lower() in (".csv", ".tsv", ".txt")]
    tables = [path for path in tables if path.suffix.lower() != ".txt" or not folder.finder.has(path.stem)]
    return [path for path in tables if _layout(peek(path, 8192).decode("utf-8-sig", "replace"))]


def read(files: list[Path], folder: Folder) -> Labels:
    labels = Labels()
    for path in files:
        _read_file(path, labels)
    return labels


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _layout(text: str) -> tuple[str, int, dict[str, int]] | None:
    """The delimiter, the header's line and each column's place: whichever of the first lines names a box's columns."""
    for delimiter in ",;\t|":
        for place, (line, cells) in zip(range(30), _rows(text[:16384], delimiter), strict=False):
            if len(cells) >= 5 and (columns := _columns(cells)):
                return delimiter, line, columns
            if place == 0 and len(cells) == 6 and is_image(Path(cells[0])):
                corners = all(number(cell) >= 0 for cell in cells[1:5]) and not number(cells[5]) >= 0
                if corners or not any(cells[1:]):
                    return delimiter, 0, HEADERLESS
    return None


def _columns(header: list[str]) -> dict[str, int] | None:
    words = [re.sub(r"\((px|pixels?)\)|[\W_]", "", cell.lower()) for cell in header]
    columns: dict[str, int] = {}
    for column, patterns in HEADERS.items():
        if column in ("w", "h") and "xmax" in columns:
            continue  # then `width` and `height` are the image's
        free = [place for place in range(len(words)) if place not in columns.values()]
        for place in [place for pattern in patterns for place in free if re.fullmatch(pattern, words[place])][:1]:
            columns[column] = place
    return columns if "image" in columns and any(set(box) <= columns.keys() for box in BOXES) else None


def _read_file(path: Path, labels: Labels) -> None:
    text = read_text(path)
    if (layout := _layout(text)) is None:
        raise FileError(path, "has no header that names a box's columns")
    delimiter, header_line, columns = layout
    geometry = next(box for box in BOXES if set(box) <= columns.keys())
    records = _records(path, text, delimiter, header_line, columns)
    parse = _number_parser(path, text, delimiter)
    entries: dict[tuple[str, str | None], Entry] = {}
    own_split = split_in(path.stem)
    for line, cell in records:
        split = cell.get("split", "").lower() or own_split
        if not cell["image"]:
            if not any(re.search(r"\d", cell[column]) for column in geometry):
                continue  # units, or a remark
            raise FileError(path, f"line {line} names no image; each row needs its own")
        if (entry := entries.get((cell["image"], split))) is None:
            size = parse(cell.get("width", ""), line), parse(cell.get("height", ""), line)
            entry = entries[cell["image"], split] = Entry(path, cell["image"], [], size, (split,) if split else ())
        if any(cell[column] for column in geometry):  # a row with no box marks an image with no objects
            x1, y1, x2, y2 = (parse(cell[column], line) for column in geometry)
            if geometry[0] == "cx":
                x1, y1 = x1 - x2 / 2, y1 - y2 / 2
            if geometry[2] == "w":
                x2, y2 = x1 + x2, y1 + y2
            flags = (column in cell and flag(cell[column]) for column in ("difficult", "crowd"))
            entry.boxes.append(Box(cell.get("class", "object"), x1, y1, x2, y2, next(flags), next(flags)))

    fractions = not any(max(box.x2, box.y2) > 1.5 for entry in entries.values() for box in entry.boxes)
    for entry in entries.values():
        entry.fractions = fractions
    if geometry[0] == "x":
        if fractions:
            raise FileError(path, "x and y may be a corner or the centre; name them xmin, ymin or x_center, y_center")
        labels.notes.append(f"In {path.name}, x and y are read as each box's top left corner.")
    if "class" not in columns:
        labels.notes.append(f"{path.name} has no column named class or label, so every box is an 'object'.")
    labels.entries += entries.values()


def _records(
    path: Path, text: str, delimiter: str, header_line: int, columns: dict[str, int]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header. One of another length would put values in the wrong columns, so it is refused."""
    header = [""] * len(HEADERLESS)
    needed = max(columns.values()) + 1
    try:
        for line, cells in _rows(text, delimiter):
            if line == header_line:
                header = cells
            elif line > header_line and cells != header and not cells[0].startswith("# "):
                if any(cells[len(header) :]) or (len(cells) < needed and sum(map(bool, cells)) > 3):
                    raise FileError(path, f"line {line} has {len(cells)} cells, but the header has {len(header)}")
                cells += [""] * (needed - len(cells))
                if any("\n" in cells[place] for place in columns.values()):
                    raise FileError(path, f"a quoted cell that ends on line {line} holds a line break")
                yield line, {column: cells[place] for column, place in columns.items()}
    except csv.Error as error:
        raise FileError(path, f"is not valid CSV: {error}") from error


def _number_parser(path: Path, text: str, delimiter: str) -> Callable[[str, int], float]:
    """Reads numbers with the decimal mark that the file's unambiguous ones use."""
    cut = re.escape(delimiter)
    comma = '"' if delimiter == "," else f'[{cut}"\n]'  # between commas, a decimal comma has to be quoted
    plain = r" ?-?((0|\d{{3,}}){0}\d+|\d[\d.,]{{0,9}}{0}(\d\d?|\d{{4,}})) ?"  # no image is 123,456 pixels wide
    marks = {","} if re.search(comma + plain.format(",") + f"({comma}|\r|$)", text) else set()
    marks |= {"."} if re.search(f'[{cut}"\n]' + plain.format(r"\.") + f'([{cut}"\r\n]|$)', text) else set()

    def parse(cell: str, line: int) -> float:
        if cell.isdecimal():
            return float(cell)
        cell = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", cell)).replace("−", "-")
        if "," in cell and "." in cell:
            cell = cell.replace(min(",.", key=cell.rindex), "")
        elif GROUPED.fullmatch(cell) and (mark := cell[-4]) not in marks:
            if marks:
                cell = cell.replace(mark, "")
            elif mark == "," or delimiter != ",":
                either = f"{cell.replace(mark, '')} or {cell}0"
                raise FileError(path, f"line {line}: '{mark}' in {cell} may mark thousands or decimals; write {either}")
        return number(cell)

    return parse

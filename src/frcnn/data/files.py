"""Listing folders and parsing text, XML, JSON and YAML, within limits and with errors that name the file."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import yaml
from lxml import etree

from frcnn.errors import FrcnnError

MAX_MEGABYTES = {"JSON": 2000, "XML": 250, "text": 250, "YAML": 1}
MAX_YAML_DEPTH = 32
JUNK = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


class FileError(FrcnnError):
    """One file cannot be used. Where a dataset can do without it, this becomes a `Problem`."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn the operating system's refusals into errors for the user."""
    try:
        yield
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


def walk(folder: Path, skip: frozenset[str] = frozenset(), deep: bool = True) -> list[Path]:
    """The files under a folder, sorted, without hidden files, junk and `skip`. Links are followed, but not in loops."""
    files: list[Path] = []
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
    while pending:
        current, above = pending.pop()
        real = current.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in above):
            continue
        with naming(current), os.scandir(current) as listing:
            kept = [e for e in listing if not (e.name.startswith(".") or e.name in JUNK or e.name in skip)]
            files += [current / entry.name for entry in kept if entry.is_file()]
            folders = [current / entry.name for entry in kept if deep and entry.is_dir()]
        pending += [(child, (*above, real)) for child in folders if os.access(child, os.R_OK)]
    return sorted(files, key=str)


def peek(path: Path, size: int = 1 << 16) -> bytes:
    """A file's two ends, to tell its format by. Without NULs, ASCII keywords match in UTF-16 too."""
    try:
        with path.open("rb") as file:
            head = file.read(size)
            file.seek(max(len(head), file.seek(0, os.SEEK_END) - size))
            return (head + file.read()).replace(b"\0", b"")
    except OSError:
        return b""


def read_bytes(path: Path, kind: str) -> bytes:
    with naming(path):
        if path.stat().st_size > MAX_MEGABYTES[kind] * 1_000_000:
            raise FileError(path, f"is larger than the limit of {MAX_MEGABYTES[kind]} MB for one {kind} file")
        return path.read_bytes()


def read_text(path: Path, kind: str = "text") -> str:
    try:
        return read_bytes(path, kind).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(path, "is not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    """The lines that hold something, trimmed."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line]


def read_xml(path: Path) -> etree._Element | None:
    """The root element, or None for an empty file."""
    data = read_bytes(path, "XML").lstrip()
    if not data:
        return None
    try:
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise FileError(path, f"is not valid XML: {error.msg}") from error
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and doctype.entities():
        raise FileError(path, "declares XML entities, which are not read")
    return root


def read_json[T](path: Path, shape: type[T]) -> T:
    """Decode straight into `shape`, which skips every other key unparsed. An empty file is an empty object."""
    data = read_bytes(path, "JSON")
    try:
        try:
            return msgspec.json.decode(data if data and not data.isspace() else b"{}", type=shape, strict=False)
        except msgspec.DecodeError:  # Python's own parser also takes a byte order mark, and the NaN that it writes
            return msgspec.json.decode(msgspec.json.encode(json.loads(data)), type=shape, strict=False)
    except UnicodeError as error:
        raise FileError(path, "is not UTF-8 text; save it as UTF-8") from error
    except RecursionError as error:
        raise FileError(path, "is nested too deeply to be a label file") from error
    except msgspec.ValidationError as error:
        raise FileError(path, f"has a value that its format does not allow: {error}") from error
    except (msgspec.DecodeError, ValueError) as error:
        raise FileError(path, f"is not valid JSON: {error}") from error


def read_yaml(path: Path) -> Any:
    """Lists, mappings and strings only, so that the classes `no` and `007` keep their names."""
    text = read_text(path, "YAML")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise FileError(path, f"is nested deeper than the limit of {MAX_YAML_DEPTH} levels")
            if tag := getattr(event, "tag", None):
                raise FileError(path, f"uses the YAML tag {tag}; tags are not read")
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FileError(path, f"is not valid YAML: {' '.join(str(error).split())}") from error


def number(text: str | None) -> float:
    """A coordinate or size, with a decimal point or comma. Anything else is NaN, which the checks then report."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        return math.nan


def flag(text: str | None) -> bool:
    return (text or "").strip().lower() in ("true", "yes") or number(text) > 0

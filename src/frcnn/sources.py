"""What `frcnn predict` is pointed at: files, folders, patterns and cameras. It needs no model."""

import glob
import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from frcnn.data.files import walk
from frcnn.data.images import is_image
from frcnn.errors import FrcnnError

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".flv", ".3gp"}
CAMERA = "camera:"
LONGEST_STEM = 230  # bytes: most disks take names of 255


class Sources(NamedTuple):
    images: list[Path]
    videos: list[Path | str]  # a camera is its name


def gather(names: Sequence[str | Path], out: Path | None = None) -> Sources:
    """Each file once. Patterns are expanded here, because Windows' shells leave them alone."""
    files: dict[Path, Path] = {}
    cameras = [str(name).removeprefix(CAMERA) for name in names if str(name).startswith(CAMERA)]
    for path in (Path(name).expanduser() for name in names if not str(name).startswith(CAMERA)):
        if path.is_dir():
            found = [file for file in walk(path) if is_image(file) or _is_video(file)]
            if out and path.resolve() in out.resolve().parents:  # earlier results are not input
                found = [file for file in found if not file.resolve().is_relative_to(out.resolve())]
        elif path.exists():
            found = [path]
        elif matches := sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207 (it may be absolute)
            found = [file for file in matches if is_image(file) or _is_video(file)]
        else:
            raise FrcnnError(f"{path} does not exist.")
        files |= {file.absolute(): file for file in found}
    if not files and not cameras:
        raise FrcnnError(f"There are no images or videos in {', '.join(map(str, names))}.")
    videos: list[Path | str] = [*filter(_is_video, files.values()), *cameras]
    if videos and not find_spec("av"):
        raise FrcnnError(f"Video, such as {videos[0]}, needs PyAV: pip install av")
    return Sources([file for file in files.values() if not _is_video(file)], videos)


def output_paths(sources: Sources, out: Path) -> dict[Path | str, Path]:
    """The files' own folder structure, under `out`. No two get one name, even where letter case does not count."""
    files = [*sources.images, *(video for video in sources.videos if isinstance(video, Path))]
    folders = {file: file.parent.resolve().parts[1:] for file in files}  # without the drive
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders.values(), strict=False))))
    paths, taken = {}, set()
    for source in *sources.images, *sources.videos:
        if isinstance(source, str):
            path = out / f"camera-{re.sub('[^A-Za-z0-9]+', '-', source)}.mp4"
        else:
            writable = (".mp4",) if _is_video(source) else (".jpg", ".jpeg", ".png")
            name = source.name if source.suffix.lower() in writable else source.name + writable[0]
            path = out.joinpath(*folders[source][shared:], name)
            path = path.with_stem(os.fsencode(path.stem)[:LONGEST_STEM].decode(errors="ignore") or "_")
        while str(path).casefold() in taken:
            path = path.with_stem(f"{path.stem}_")
        taken.add(str(path).casefold())
        paths[source] = path
    return paths


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES

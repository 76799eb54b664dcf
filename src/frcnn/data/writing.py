"""Writes a dataset as COCO, VOC or YOLO. Every target is checked before the first is written."""

import os
import shutil
from collections import Counter
from pathlib import Path, PurePosixPath

from frcnn.data.dataset import Dataset
from frcnn.data.files import naming
from frcnn.data.formats import WRITERS
from frcnn.data.output import Output
from frcnn.errors import FrcnnError


def write_dataset(
    dataset: Dataset,
    out: Path | str,
    format: str,
    *,
    overwrite: bool = False,
    images: bool = True,
    dry_run: bool = False,
) -> list[str]:
    """Write labels, and copy the images unless `images` is false. Returns what the format could not hold.

    Without images, the labels are laid out to lie beside them, so `out` may be the images' own folder.
    A `dry_run` only raises the error that writing would.
    """
    if format not in WRITERS:
        raise FrcnnError(f"Cannot write '{format}'. Choose from {', '.join(WRITERS)}.")
    out = Path(out)
    paths = [sample.image for sample in dataset.samples]
    output = Output(dataset, out, _flat_names(paths) if images else _relative_names(paths, out), images)
    try:
        WRITERS[format].write(output)
        contents = {out / name: it.encode() if isinstance(it, str) else it for name, it in output.files.items()}
    except ValueError as error:
        raise FrcnnError(f"A class or image name has a character that {format} files cannot hold: {error}") from error
    with naming(out):
        _check_targets(list(contents), overwrite)
    for target, content in () if dry_run else contents.items():
        with naming(target):
            if isinstance(content, Path) and target.exists() and target.samefile(content):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # never write through a link
            if isinstance(content, Path):
                shutil.copyfile(content, target)
            else:
                target.write_bytes(content)
    renamed = sum(name.name != image.name for image, name in output.names.items())
    return output.losses + [f"{renamed} images got a number in their name, which another image also had."] * (
        renamed > 0
    )


def _check_targets(targets: list[Path], overwrite: bool) -> None:
    for folder in {above for parent in {target.parent for target in targets} for above in (parent, *parent.parents)}:
        if folder.is_file():
            raise FrcnnError(f"{folder} is a file, where a folder is needed. Nothing was written.")
    existing = [target for target in targets if os.path.lexists(target)]
    if existing and not overwrite:
        others = f" (as do {len(existing) - 1} more)" if len(existing) > 1 else ""
        raise FrcnnError(f"{existing[0]} already exists{others}. Nothing was written; --overwrite replaces files.")
    for target in existing:
        if target.is_dir():
            raise FrcnnError(f"{target} is a folder, where a file is needed. Nothing was written.")


def _flat_names(images: list[Path]) -> dict[Path, PurePosixPath]:
    """Names for one folder, whose stems differ even where the file system ignores letter case."""
    taken = {image.stem.casefold() for image in images}
    uses = Counter({"classes": 1})
    names = {}
    for image in images:
        stem, key = image.stem, image.stem.casefold()
        uses[key] += 1
        if uses[key] > 1:
            while f"{key}-{uses[key]}" in taken:
                uses[key] += 1
            stem = f"{stem}-{uses[key]}"
        names[image] = PurePosixPath(stem + image.suffix)
    return names


def _relative_names(images: list[Path], out: Path) -> dict[Path, PurePosixPath]:
    """Each image's path below `out`, or else below the folder that all the images share."""
    folders = {parent: parent.resolve() for parent in {image.parent for image in images}}
    base = out.resolve()
    if not all(folder.is_relative_to(base) for folder in folders.values()):
        try:
            base = Path(os.path.commonpath(list(folders.values())))
        except ValueError:  # on different drives
            return _flat_names(images)
    return {image: PurePosixPath(*folders[image.parent].relative_to(base).parts, image.name) for image in images}

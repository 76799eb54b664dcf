"""What a dataset's folders say: where the images are, which one a label means, and which split it is in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from frcnn.data.files import FileError, peek, read_lines, walk
from frcnn.data.images import IMAGE_SUFFIXES, is_image
from frcnn.data.labels import Labels

SPLIT = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?(?:set)?\d*")
FILLER = re.compile(r"(image|img|photo|pic|label|annotation|ann|xml|json|data|dataset|set|obj|split|dev|)s?|\d+")
NOT_DATA = frozenset({"runs", "SegmentationClass", "SegmentationObject"})  # our own output, and VOC's masks


def role(split: str) -> str | None:
    """ "train", "val", "trainval" or "test", for the names that mean one of them, such as `valid` and `train2017`."""
    match = SPLIT.fullmatch(split.lower())
    return match[1] if match else None


def split_in(name: str, alone: bool = False) -> str | None:
    """The split that a name mentions. With `alone`, `train_images` counts but `train_station` does not."""
    words = re.split(r"[\W_]+", re.sub(r"train[\W_]val", "trainval", name.lower()))
    splits = [word for word in words if role(word)]
    if not splits or (alone and not all(word in splits or FILLER.fullmatch(word) for word in words)):
        return None
    return splits[-1]


def parts_of(name: str) -> list[str]:
    """The parts of a path from a label file, whichever system wrote it."""
    return [part for part in name.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    """A label file may be `a.xml` or `a.jpg.xml`, and a list may say `a` or `a.jpg`."""
    stem, _, suffix = name.rpartition(".")
    return _fold(stem if f".{suffix.lower()}" in IMAGE_SUFFIXES else name)


@lru_cache(maxsize=4096)
def folder_split(folder: Path, root: Path) -> str | None:
    """The split that a folder's place in the dataset implies. Names above the dataset's root mean nothing."""
    shared = next((up for up in (root, *root.parents) if folder.is_relative_to(up)), None)
    below = folder.relative_to(shared).parts if shared else ()
    return next(filter(None, (split_in(part, alone=True) for part in below)), None)


class Finder:
    """Finds files by stem. Where several share one, what the label file says and where it lies tell them apart."""

    def __init__(self, files: Iterable[Path], root: Path) -> None:
        self.root = root
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        self.by_trait: dict[str, dict[Hashable, set[Path]]] = {}
        for path in files:
            self.by_stem[_stem(path.name if is_image(path) else path.stem)].append(path)

    def has(self, name: str) -> bool:
        return _stem(name) in self.by_stem

    def find(self, name: str, near: Path, split: str | None = None) -> list[Path]:
        """The best matches for a name written in a file in the folder `near`: none, one, or several equally good."""
        parts = parts_of(name) or [""]
        stem = _stem(parts[-1])
        candidates = self.by_stem.get(stem, [])
        if len(candidates) < 2:
            return candidates
        if stem not in self.by_trait:
            self.by_trait[stem] = defaultdict(set)
            for path in candidates:
                for trait in self._traits(path.parent.parts, path.name, path.parent, None):
                    self.by_trait[stem][trait].add(path)
        best: set[Path] = set()
        for trait in self._traits(tuple(parts[:-1]), parts[-1], near, split):
            having = self.by_trait[stem].get(trait, set())
            best = (best & having or best) if best else having
        return sorted(best or candidates)

    def _traits(self, folders: tuple[str, ...], name: str, near: Path, split: str | None) -> list[Hashable]:
        """What a reference and a file can have in common, the most telling first."""
        split = split or folder_split(near, self.root)
        return [
            *[("written", folders[start:]) for start in range(len(folders)) if not FILLER.fullmatch(folders[start])],
            *([("split", role(split) or split)] if split else []),
            ("beside", near),
            *[("under", up) for up in (near, *near.parents) if up != self.root and up.is_relative_to(self.root)],
            *[("mirrored", near.parts[start:]) for start in range(len(near.parts))],
            *[("written", folders[start:]) for start in range(len(folders))],
            ("in", folders[-1] if folders else split),
            ("name", name),
            ("name", _fold(name)),
            ("stem", name.rpartition(".")[0] or name),
        ]


class Folder:
    """A dataset's files, listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = walk(root, NOT_DATA)
        self.images = [path for path in self.files if is_image(path)]
        self.borrowed = not self.images  # a folder of labels alone has its images next door
        if self.borrowed:
            self.images = [path for path in self._next_door() if is_image(path)]

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.images, self.root)

    def include(self, other: Path) -> None:
        """Add a folder outside the root, which a `data.yaml` points to."""
        if other.is_dir() and not other.is_relative_to(self.root):
            self.files = list(dict.fromkeys(self.files + walk(other, NOT_DATA)))
            self.images, self.borrowed = [path for path in self.files if is_image(path)], False
            self.__dict__.pop("finder", None)

    def ending(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    def shown(self, path: Path) -> str:
        """A path as reports spell it."""
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def split_lists(self) -> list[tuple[str, Path]]:
        """The text files that list a split's images: VOC's `ImageSets/Main/*.txt`, and any such as `train.txt`."""
        lists = []
        for path in self.ending(".txt"):
            above = [part.lower() for part in path.parts[-3:-1]]
            if above == ["imagesets", "main"]:
                if not re.match(rb"[^\r\n]*\s(-1|0|1)\s*(\n|\r|$)", peek(path, 512)) or "_" not in path.stem:
                    lists.append((path.stem, path))  # not `cat_train.txt`, whose rows end in a verdict
            elif "imagesets" not in above[:1] and not self.finder.has(path.stem):
                split = split_in(path.stem.lower().removesuffix("list"), alone=True)
                if split and not re.match(rb"\d+\s+[01]?\.\d", peek(path, 64)):
                    lists.append((split, path))
        return lists

    def _next_door(self) -> list[Path]:
        parent = self.root.parent
        try:
            siblings = [path for path in parent.iterdir() if path.is_dir() and not path.name.startswith(".")]
            files = walk(parent, deep=False)
            for sibling in sorted(siblings):
                plain = FILLER.fullmatch(sibling.name.lower()) or split_in(sibling.name, alone=True)
                if sibling.name not in NOT_DATA:
                    files += walk(sibling, NOT_DATA, deep=bool(plain) or "image" in sibling.name.lower())
        except OSError, FileError:
            return []
        return files


def apply_split_lists(labels: Labels, lists: list[tuple[str, Path]], root: Path) -> None:
    """Put each entry that has a file of its own in the splits whose lists name it."""
    entries = {entry.source: entry for entry in labels.entries + labels.negatives}
    finder = Finder([*entries, *(error.path for error in labels.unreadable)], root)
    for split, path in lists:
        for line in read_lines(path):
            found = finder.find(line, path.parent, split) or finder.find(line.split()[0], path.parent, split)
            if len(found) != 1:
                cause = "matches several label files" if found else "has no label file"
                labels.report("bad split list", path, f"{line} {cause}")
            elif (entry := entries.get(found[0])) and split not in entry.splits:
                entry.splits += (split,)

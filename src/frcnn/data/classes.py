"""Settles a dataset's class names: which spellings are one class, and which only look like it."""

import re
import unicodedata
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path

from frcnn.data.labels import Entry, Labels

INVISIBLE = re.compile(r"[\x00-\x1f\u200b\ufeff]")
BACKGROUND = {"__background__", "_background_", "background"}  # in many declared lists, with no boxes


@lru_cache(maxsize=1 << 16)
def tidy(name: str) -> str:
    """Without stray spaces and invisible characters, and with accents in one form."""
    return " ".join(INVISIBLE.sub(" ", unicodedata.normalize("NFC", name)).split())


def _caseless(name: str) -> str:
    """Without letter case, or the full-width letters of an East Asian keyboard."""
    return unicodedata.normalize("NFKC", name).casefold()


def settle_classes(labels: Labels, entries: list[Entry]) -> tuple[list[str], dict[str, int]]:
    """The classes, declared ones first, and the place among them of each tidied spelling."""
    counts: Counter[str] = Counter()
    files: dict[str, dict[Path, None]] = defaultdict(dict)
    for entry in entries:
        names = [tidy(box.name) for box in entry.boxes]
        counts.update(names)
        for name in set(names):
            files[name][entry.source] = None
    lists = [[tidy(name) for name in names] for names in labels.class_lists]
    declared = [name for names in lists for name in names if name and (counts[name] or name not in BACKGROUND)]
    spellings = list(dict.fromkeys(declared + sorted(counts)))

    told_apart = set()
    for names in lists:
        told_apart |= {folded for folded, n in Counter(_caseless(name) for name in set(names)).items() if n > 1}
    commonest: dict[str, str] = {}
    merged: dict[str, str] = {}
    for name in sorted(spellings, key=lambda name: (-counts[name], not name.islower(), not name.isascii())):
        common = commonest.setdefault(_caseless(name), name)
        keep = len(name) == 1 or _caseless(name) in told_apart
        merged[name] = name if keep else common
        for file in files[name] if name != common else ():
            if keep:
                labels.report("similar classes", file, f"'{name}' and '{common}' are kept as two classes")
            else:
                labels.report("class merged", file, f"'{name}' is read as '{common}'")

    classes = list(dict.fromkeys(merged[name] for name in spellings))
    for rare, common in _likely_typos(classes, counts).items():
        for file in files[rare]:
            labels.report("similar classes", file, f"'{rare}' may be a typo for '{common}'; kept as its own class")
    places = {name: place for place, name in enumerate(classes)}
    return classes, {name: places[common] for name, common in merged.items()}


def _likely_typos(classes: list[str], counts: Counter[str]) -> dict[str, str]:
    """Rare names one slip from a common one. Two such names are equal once each loses at most one letter."""
    owners: dict[str, str] = {}
    typos = {}
    for name in sorted(classes, key=lambda name: -counts[name]):
        if 3 <= len(name) <= 64:
            word = _caseless(name)
            for key in [word, *(word[:i] + word[i + 1 :] for i, letter in enumerate(word) if not letter.isdigit())]:
                common = owners.setdefault(key, name)
                rare = 3 * counts[name] <= counts[common] and counts[name] <= max(3, counts[common] / 50)
                if _caseless(common) != word and (rare or word.rstrip(".,;") == _caseless(common)):
                    typos[name] = common
    return typos

"""What a format's writer is given, and what it hands back. Writers write no files."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from frcnn.data.dataset import Dataset, Sample
from frcnn.data.labels import Box


@dataclass
class Output:
    dataset: Dataset
    folder: Path
    names: dict[Path, PurePosixPath]  # each image's name in the output; no two are alike
    with_images: bool  # without them, the labels are laid out to lie beside the images
    files: dict[str, str | Path] = field(default_factory=dict)  # by path in the output: text, or an image to copy
    losses: list[str] = field(default_factory=list)

    def objects(self, sample: Sample) -> Iterator[tuple[Box, float | None]]:
        """Each box, in plain Python values, and its score."""
        for i, (x1, y1, x2, y2) in enumerate(sample.boxes.tolist()):
            name = self.dataset.classes[sample.labels[i]]
            area = None if sample.areas is None else float(sample.areas[i])
            score = None if sample.scores is None else round(float(sample.scores[i]), 5)
            yield Box(name, x1, y1, x2, y2, bool(sample.difficult[i]), bool(sample.crowd[i]), area), score

    def label_stems(self) -> dict[Path, str]:
        """Each image's own label file, less its suffix: `a`, or `a.png` where there is an `a.jpg` too."""
        stems = {image: str(name.with_suffix("")) for image, name in self.names.items()}
        uses = Counter(stem.casefold() for stem in stems.values())
        return {
            image: str(name) if uses[stems[image].casefold()] > 1 or name.stem.lower() == "classes" else stems[image]
            for image, name in self.names.items()
        }

    def splits(self) -> dict[str, list[Sample]]:
        """The splits, under names that are safe in a file name."""
        splits: dict[str, list[Sample]] = {}
        for name, samples in self.dataset.splits.items():
            splits.setdefault(re.sub(r"[^\w-]+", "-", name.lower())[:64] or "all", []).extend(samples)
        return splits

    def lose(self, what: str, sentence: str) -> None:
        """Say what becomes of the samples' `difficult`, `crowd`, `areas` or `scores`, if they have any."""
        values = [getattr(sample, what) for sample in self.dataset.samples]
        if count := sum(int((each != 0).sum()) for each in values if each is not None):
            self.losses.append(sentence.format(count))


def plain(value: float) -> float:
    """A pixel coordinate without arithmetic's noise, and as an integer if it is one."""
    value = round(value, 4)
    return int(value) if value == int(value) else value

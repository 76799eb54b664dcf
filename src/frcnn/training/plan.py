"""What a run was asked to do. It is stored with the run, so that resuming needs nothing but the folder."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from frcnn.config import Config
from frcnn.data import Dataset, Sample, read_dataset
from frcnn.data.splits import choose_splits
from frcnn.data.summary import describe
from frcnn.errors import FrcnnError
from frcnn.terminal import say

MAY_CHANGE = ("data", "device", "precision", "compile", "tensorboard")  # on resuming; the data is known by its content


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `frcnn train`."""

    data: str
    preset: str | None = None
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None
    schedule: str = "joint"
    seed: int = 0
    init: str = "backbone"
    classes: list[str] | None = None  # of a torchvision checkpoint in `init`
    backbone: str | None = None
    train_split: str | None = None
    val_split: str | None = None
    device: str = "auto"
    precision: str = "auto"
    compile: bool = False
    format: str | None = None
    unlabelled: str | None = None
    tensorboard: bool = False
    settings: dict[str, Any] = {}  # changes to the preset

    def __post_init__(self) -> None:
        lengths = [length for length in (self.minutes, self.epochs, self.steps) if length is not None]
        if len(lengths) > 1 or not all(0 < length < math.inf for length in lengths) or not 0 <= self.seed < 2**63:
            raise FrcnnError("Give at most one of minutes, epochs and steps, above 0, and a seed of 0 or more.")
        if self.schedule not in ("joint", "alternating"):
            raise FrcnnError(f"There is no schedule {self.schedule!r}. Use joint or alternating.")
        if self.init != "backbone" and self.backbone:
            raise FrcnnError("The model given to --init brings its own trunk, so --backbone cannot go with it.")

    def resumed_with(self, options: dict[str, Any], config: Config) -> Plan:
        """The plan of a run that goes on. Options that would make it another run are refused."""
        asked = config.changed(options["settings"])
        pairs = [(name, getattr(config, name), getattr(asked, name)) for name in options["settings"]]
        pairs += [(name, getattr(self, name), options[name]) for name in options.keys() - {*MAY_CHANGE, "settings"}]
        for name, before, now in pairs:
            if now != before:
                started = f"without {name}" if before is None else f"with {name} = {before}"
                raise FrcnnError(f"The run was started {started}, so it cannot go on with {name} = {now}.")
        return msgspec.structs.replace(self, **{name: options[name] for name in MAY_CHANGE if name in options})

    def read(self) -> Material:
        dataset = read_dataset(self.data, self.format, unlabelled=self.unlabelled)
        say(describe(dataset, brief=True))
        training, validation = choose_splits(dataset, self.train_split, self.val_split)
        held_out = not self.val_split and set(validation) <= set(choose_splits(dataset, self.train_split, "none")[0])
        return Material(dataset, training, validation, held_out)


class Material(NamedTuple):
    dataset: Dataset
    training: Sequence[Sample]
    validation: Sequence[Sample]
    held_out: bool  # the validation images were taken from the training split

    def unseen_by(self, trained_on: frozenset[str]) -> Material:
        """Without validation images that the model learnt from in an earlier run. Held-out ones are trained on."""
        known = [sample for sample in self.validation if sample.fingerprint in trained_on]
        if known:
            say(f"{len(known):,} validation images are left out, because the first model was trained on them.")
        unseen = [sample for sample in self.validation if sample.fingerprint not in trained_on]
        return self._replace(training=[*self.training, *(known if self.held_out else [])], validation=unseen)

    def digest(self) -> str:
        """Changes if any image, box, class or split does, but not if the folder moves."""
        digest = hashlib.sha256(msgspec.json.encode([self.dataset.classes, len(self.training)]))
        for sample in (*self.training, *self.validation):
            digest.update(sample.fingerprint.encode() + sample.boxes.tobytes())
            digest.update(sample.labels.tobytes() + sample.ignored.tobytes())
        return digest.hexdigest()

"""The Python interface. Each function imports torch only once its arguments have been found sound."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn import presets
from frcnn.config import Config, read_settings
from frcnn.data import read_dataset
from frcnn.data.splits import choose_splits
from frcnn.data.summary import describe
from frcnn.errors import FrcnnError
from frcnn.outputs import output_folder, refuse_existing
from frcnn.terminal import say, tracked

if TYPE_CHECKING:
    from frcnn.detector import Detector
    from frcnn.evaluation import Metric, Scores
    from frcnn.model.faster_rcnn import FasterRCNN

Settings = Mapping[str, Any] | str | Path


def load(
    model: str | Path = "coco", device: str = "auto", precision: str = "auto", classes: Sequence[str] | None = None
) -> Detector:
    """Open a run folder, a model file, a torchvision checkpoint (whose `classes` may be named) or "coco"."""
    from frcnn.detector import Detector
    from frcnn.hardware import place
    from frcnn.weights.loading import open_model

    network, seen = open_model(model, classes)
    return Detector(place(network, device, precision), seen)


def build(
    preset: str = presets.DEFAULT,
    classes: Sequence[str] = ("object",),
    *,
    backbone: str | Path | None = None,
    pretrained: bool = True,
    config: Settings | None = None,
) -> FasterRCNN:
    """A new model for one's own training loop. `backbone` is a timm name, or a file of weights for the trunk."""
    return _build(presets.preset_config(preset).changed(*read_settings(config)), classes, backbone, pretrained)


def _build(config: Config, classes: Sequence[str], backbone: str | Path | None, pretrained: bool = True) -> FasterRCNN:
    from frcnn.weights.pretrained import pretrained_model, untrained_model

    file = Path(backbone) if backbone and Path(backbone).is_file() else None
    if backbone and not file:
        if Path(backbone).name != backbone:
            raise FrcnnError(f"The backbone {backbone} is neither a file nor the name of a timm model.")
        config = config.changed({"backbone": backbone}, f"The backbone {backbone}")
    return pretrained_model(config, classes, file) if pretrained else untrained_model(config, classes)


def train(
    data: str | Path,
    out: str | Path | None = None,
    *,
    preset: str | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    init: str | Path = "backbone",
    backbone: str | Path | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    config: Settings | None = None,
    format: str | None = None,
    unlabelled: str | None = None,
    overwrite: bool = False,
) -> Detector:
    """Train on a dataset, and return the best detector of the run. The arguments are those of `frcnn train`."""
    began = time.monotonic()
    lengths = [length for length in (minutes, epochs, steps) if length is not None]
    if len(lengths) > 1 or not all(0 < length < math.inf for length in lengths) or seed < 0:
        raise FrcnnError("Give at most one of minutes, epochs and steps, above 0, and a seed of 0 or more.")
    if init != "backbone" and backbone:
        raise FrcnnError("The model given to --init brings its own trunk, so --backbone cannot go with it.")
    changes, source = read_settings(config)
    changes = {**changes, **({} if batch_size is None else {"batch_size": batch_size})}
    recipe = presets.preset_config(preset or presets.DEFAULT).changed(changes, source)
    dataset = read_dataset(Path(data), format, unlabelled=unlabelled)
    say(describe(dataset, brief=True))
    training, validation = choose_splits(dataset, train_split, val_split)

    import torch

    from frcnn.detector import Detector
    from frcnn.hardware import place
    from frcnn.training.budget import Budget
    from frcnn.training.loop import FILES, Run
    from frcnn.weights.loading import adapted, open_model
    from frcnn.weights.model_file import NAME, Seen

    refuse_existing([Path(out, name) for name in FILES] if out else [], overwrite)
    torch.manual_seed(seed)
    if init == "backbone":
        model, seen = _build(recipe, dataset.classes, backbone), Seen()
    else:
        start, seen = open_model(init)
        model = adapted(start, recipe if preset else start.config.changed(changes, source), dataset.classes)
        validation = [sample for sample in validation if sample.fingerprint not in seen.training]
    seen = Seen(seen.training | {s.fingerprint for s in training}, frozenset(s.fingerprint for s in validation))
    model, folder = place(model, device, precision), output_folder(out, "train", [dataset.root])
    run = Run(model, training, validation, seen, folder, seed)
    say(
        f"Training {model.config.backbone} on {len(training):,} images, with {len(validation):,} for validation, "
        f"on {model.device} in {str(model.precision).removeprefix('torch.')}."
    )
    if minutes:
        run.train(Budget(deadline=began + 60 * minutes))
    else:
        run.train(Budget(steps or math.ceil((epochs or model.config.epochs) * run.epoch_steps)))
    if run.best:
        say(f"\n{run.best}\n")
    say(f"The model is in {run.folder / NAME}")
    return Detector(run.kept(), seen)


def evaluate(
    detector: Detector | str | Path,
    data: str | Path,
    split: str | None = None,
    metric: Metric = "coco",
    *,
    format: str | None = None,
    unlabelled: str | None = None,
) -> Scores:
    """Score a detector on a split: by default its own validation images, and never those that it trained on."""
    from frcnn.evaluation import score
    from frcnn.evaluation.fairness import images_to_score, in_classes

    dataset = read_dataset(Path(data), format, unlabelled=unlabelled)
    detector = load(detector) if isinstance(detector, str | Path) else detector
    truth = images_to_score(dataset, split, detector.seen.training, detector.seen.validation)
    if known := sum(sample.fingerprint in detector.seen.training for sample in truth):
        say(f"The model was trained on {known:,} of these {len(truth):,} images, so its score here flatters it.")
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        if unknown == dataset.classes:
            raise FrcnnError(f"The model knows none of the classes in {data}. It has: {', '.join(detector.classes)}.")
        say(f"The model does not know these classes, so they score 0: {', '.join(unknown)}")
    found = in_classes(tracked(detector.predict_samples(truth), len(truth)), detector.classes, dataset.classes)
    return score(truth, found, dataset.classes, metric, detector.model.config.max_detections)

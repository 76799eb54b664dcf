"""The Python interface. Each function imports torch only once its arguments have been found sound."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn import presets
from frcnn.config import read_settings
from frcnn.data import read_dataset
from frcnn.errors import FrcnnError
from frcnn.terminal import say, tracked
from frcnn.training.plan import Plan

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
    from frcnn.weights.pretrained import new_model

    return new_model(presets.preset_config(preset).changed(*read_settings(config)), classes, backbone, pretrained)


def train(
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    resume: str | Path | None = None,
    overwrite: bool = False,
    config: Settings | None = None,
    batch_size: int | None = None,
    accumulate: int | None = None,
    flip: bool | None = None,
    **options: Any,
) -> Detector:
    """Train on a dataset, or resume a run, and return its best detector.

    The arguments are those of `frcnn train`. Among the `options` are preset; minutes, epochs or steps; seed; init;
    backbone; train_split and val_split; device and precision.
    """
    began = time.monotonic()
    out, resume = (Path(path).expanduser() if path else None for path in (out, resume))
    settings, source = read_settings(config)
    options = _given(**options, data=data and Path(data).expanduser().absolute())
    options["settings"] = {**settings, **_given(batch_size=batch_size, accumulate=accumulate, flip=flip)}
    if options.get("tensorboard") and not find_spec("tensorboard"):
        raise FrcnnError("TensorBoard logs need its package: pip install tensorboard")
    if resume:
        if out and out.resolve() != resume.resolve():
            raise FrcnnError(f"A resumed run stays in its own folder, {resume}, so it takes no --out.")
        from frcnn.training import launch

        return launch.resume(resume, options, began)
    if not data:
        raise FrcnnError("Give a dataset to train on, or a run to --resume.")
    if options.get("init", "backbone") == "backbone":
        options.setdefault("preset", presets.DEFAULT)
    if "preset" in options:
        presets.preset_config(options["preset"]).changed(options["settings"], source)
    plan = Plan(**options)
    material = plan.read()

    from frcnn.training import launch

    return launch.start(plan, material, out, overwrite, began)


def _given(**options: Any) -> dict[str, Any]:
    return {
        name: str(value) if isinstance(value, Path) else value for name, value in options.items() if value is not None
    }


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

"""The Python interface. Each function imports torch only once its arguments have been found sound."""

from __future__ import annotations  # so that `inspect.signature` needs no name that is imported late

import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn import deploy, presets
from frcnn.config import read_settings
from frcnn.data import read_dataset
from frcnn.data.images import inspect_image, read_image
from frcnn.errors import FrcnnError
from frcnn.outputs import refuse_existing
from frcnn.presets import BUNDLED
from frcnn.terminal import say
from frcnn.training.plan import Plan

if TYPE_CHECKING:
    from frcnn.detector import Detector
    from frcnn.evaluation import Metric, Scores
    from frcnn.model.faster_rcnn import FasterRCNN

type Model = Detector | str | Path
type Settings = Mapping[str, Any] | str | Path


def load(
    model: str | Path = BUNDLED,
    device: str = "auto",
    precision: str = "auto",
    classes: Sequence[str] | None = None,
    compile: bool = False,
) -> Detector:
    """Open a run folder, a model or ONNX file, a torchvision checkpoint (whose `classes` may be named), voc or coco."""
    from frcnn.detector import Detector
    from frcnn.hardware import place
    from frcnn.weights.loading import open_model

    if (path := Path(model).expanduser()).suffix.lower() == ".onnx" and path.is_file():
        if device not in ("auto", "cpu") or precision not in ("auto", "fp32") or classes or compile:
            raise FrcnnError(f"{path} runs on the CPU, as it was exported: with its own precision and classes.")
        deploy.require("onnxruntime")
        from frcnn.deploy.runtime import OnnxModel

        return Detector(exported := OnnxModel(path), exported.seen)
    network, seen = open_model(model, classes)
    return Detector(place(network, device, precision, compile), seen)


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

    The arguments are those of `frcnn train`. Among the `options` are preset; minutes, epochs or steps; schedule; seed;
    init; backbone; train_split and val_split; device, precision and compile.
    """
    began = time.monotonic()
    out, resume = (Path(path).expanduser() if path else None for path in (out, resume))
    settings, source = read_settings(config)
    options = _given(**options, data=data and Path(data).expanduser().absolute())
    options["settings"] = {**settings, **_given(batch_size=batch_size, accumulate=accumulate, flip=flip)}
    if unknown := options.keys() - Plan.__struct_fields__:
        raise FrcnnError(f"train has no option {min(unknown)!r}.")
    if options.get("tensorboard") and not find_spec("tensorboard"):
        raise FrcnnError("TensorBoard logs need its package: pip install tensorboard")
    if resume:
        if out and out.resolve() != resume.resolve():
            raise FrcnnError(f"A resumed run stays in its own folder, {resume}, so it takes no --out.")
        from frcnn.training import launch
        from frcnn.views.report import write_report

        return launch.resume(resume, options, began, write_report)
    if not data:
        raise FrcnnError("Give a dataset to train on, or a run to --resume.")
    if options.get("init", "backbone") == "backbone":
        options.setdefault("preset", presets.DEFAULT)
    if "preset" in options:
        presets.preset_config(options["preset"]).changed(options["settings"], source)
    plan = Plan(**options)
    material = plan.read()

    from frcnn.training import launch
    from frcnn.views.report import write_report

    return launch.start(plan, material, out, overwrite, began, write_report)


def _given(**options: Any) -> dict[str, Any]:
    return {
        name: str(value) if isinstance(value, Path) else value for name, value in options.items() if value is not None
    }


def evaluate(
    detector: Model,
    data: str | Path,
    split: str | None = None,
    metric: Metric = "coco",
    *,
    report: str | Path | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Scores:
    """Score a detector on a split: by default its own validation images, and never those that it trained on.

    `report` is an HTML file to write. `reading` may give the dataset's `format`, and what `unlabelled` images are.
    """
    refuse_existing([Path(report)] if report else [], overwrite)
    dataset = read_dataset(Path(data), **reading)
    from frcnn.evaluation.examining import reviewed
    from frcnn.views.report import write_report

    review = reviewed(_opened(detector), dataset, split, metric)
    if report:
        write_report(Path(report), dataset.root.resolve().name + (f": {split}" if split else ""), review)
    return review.scores


def explain(
    detector: Model,
    image: str | Path,
    out: str | Path,
    data: str | Path | None = None,
    *,
    overwrite: bool = False,
    **reading: Any,
) -> None:
    """Write an HTML page of each stage that leads to an image's detections. Its labels may be found in `data`."""
    image, out = Path(image), Path(out)
    _refuse_to_replace(out, ".html", overwrite)
    pixels, fingerprint = read_image(image), inspect_image(image).fingerprint
    from frcnn.evaluation.fairness import in_classes
    from frcnn.views.explain import write_explanation

    detector, truth = _opened(detector), None
    if data:
        dataset = read_dataset(Path(data), **reading)
        if not (same := [sample for sample in dataset.samples if sample.fingerprint == fingerprint]):
            raise FrcnnError(f"{image} is not one of the labelled images in {data}.")
        truth = in_classes(same[0], dataset.classes, detector.classes)
        if unknown := {dataset.classes[label] for label in same[0].labels[truth.labels < 0]}:
            say(f"The model does not know these classes, so they are left out: {', '.join(sorted(unknown))}")
        truth = truth.where(truth.labels >= 0)
    if detector.model.config.tile:
        say("This model predicts in tiles. The page shows one look at the whole image, so its boxes will differ.")
    write_explanation(out, detector.network, image, pixels, truth)


def export(
    model: str | Path,
    out: str | Path,
    *,
    int8: bool = False,
    data: str | Path | None = None,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> None:
    """Write a model as one ONNX file. With `data`, both are scored; `int8` also calibrates on it."""
    _refuse_to_replace(out := Path(out), ".onnx", overwrite)
    if (int8 or split) and not data:
        raise FrcnnError(f"--{'int8' if int8 else 'split'} needs --data, with labelled images like those to come.")
    deploy.require("onnx", "onnxscript", "onnxruntime")
    dataset = read_dataset(Path(data), **reading) if data else None
    from frcnn.deploy.exporting import write_export

    write_export(load(model, "cpu", "fp32", classes), out, dataset, split, int8)


def _opened(model: Model) -> Detector:
    return load(model) if isinstance(model, str | Path) else model


def _refuse_to_replace(out: Path, suffix: str, overwrite: bool) -> None:
    if out.suffix.lower() != suffix:  # nor, then, is it one of the inputs
        raise FrcnnError(f"The file to write must end in {suffix}, and {out} does not.")
    refuse_existing([out], overwrite)

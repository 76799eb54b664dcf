"""Starting a run, or taking one up again."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import torch

from frcnn import presets
from frcnn.config import Config
from frcnn.detector import Detector
from frcnn.errors import FrcnnError
from frcnn.evaluation.review import Review
from frcnn.hardware import place
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.outputs import REPORT, output_folder, refuse_existing
from frcnn.terminal import say
from frcnn.training import folder as files
from frcnn.training.fitting import fitted
from frcnn.training.learner import Learner
from frcnn.training.loop import Run
from frcnn.training.plan import Material, Plan
from frcnn.training.team import Team, joined
from frcnn.weights.loading import adapted, open_model
from frcnn.weights.model_file import NAME, Header, Seen, read_contents
from frcnn.weights.pretrained import empty_model, new_model

# Writes the page, with a title and the log.
type Report = Callable[[Path, str, Review | None, list[dict[str, float]]], None]


def start(plan: Plan, material: Material, out: Path | None, overwrite: bool, began: float, report: Report) -> Detector:
    with joined() as team, ExitStack() as held:

        def refuse_used(folder: Path) -> None:
            hint = f' To go on with that run: frcnn train --resume "{folder}"'
            refuse_existing([folder / name for name in files.FILES], overwrite, hint)

        def claim_folder() -> Path:
            folder = output_folder(out, "train", [material.dataset.root])
            held.enter_context(files.locked(folder))
            refuse_used(folder)
            for name in files.FILES:  # or the earlier run's model could pass for this one's
                (folder / name).unlink(missing_ok=True)
            return folder

        team.from_leader(lambda: refuse_used(out) if out else None)  # before any download; again under the lock
        torch.manual_seed(plan.seed)
        model, trained_on = _first_model(plan, material)
        place(model, plan.device, plan.precision, plan.compile)
        material = material.unseen_by(trained_on)
        training, validation = (
            frozenset(s.fingerprint for s in part) for part in (material.training, material.validation)
        )
        header = Header(model.config, model.classes, Seen(trained_on | training, validation))
        state = files.State(plan=plan, header=header, digest=material.digest(), processes=team.size)
        if len(set(team.gather(state.digest))) > 1:
            raise FrcnnError(f"The machines do not all hold the same images and labels in {plan.data}.")
        folder = team.from_leader(claim_folder)
        return _finish(Run(Learner(model, team.size, plan.schedule), material, state, folder, team, began), report)


def resume(folder: Path, options: dict[str, Any], began: float, report: Report) -> Detector:
    with joined() as team, ExitStack() as held:

        def take_up() -> tuple[files.State, dict[str, Any]]:
            if not (folder / files.STATE).is_file():
                raise FrcnnError(f"There is no run to resume in {folder}: it has no {files.STATE}.")
            held.enter_context(files.locked(folder))
            return files.read_state(folder)

        state, tensors = team.from_leader(take_up)
        plan = state.plan = state.plan.resumed_with(options, state.header.config)
        if state.finished:
            say(f'That run has finished. To train its model further, start another with --init "{folder}"')
            return _kept(folder, plan, team)
        if team.size != state.processes:
            raise FrcnnError(
                f"The run was started with {state.processes} processes, so it cannot go on with {team.size}."
            )
        material = plan.read().unseen_by(state.header.seen.training)
        if set(team.gather(material.digest())) != {state.digest}:
            raise FrcnnError(
                f"The images or labels in {plan.data} have changed since the run started. Put them back, "
                f'or start a new run from its model with --init "{folder}"'
            )
        model = empty_model(state.header.config, state.header.classes)
        learner = Learner(place(model, plan.device, plan.precision, plan.compile), team.size, plan.schedule)
        learner.load_state_dict(tensors)
        del tensors
        say(f"Going on from step {state.step}.")
        return _finish(Run(learner, material, state, folder, team, began), report)


def _first_model(plan: Plan, material: Material) -> tuple[FasterRCNN, frozenset[str]]:
    """The model to train, and the images that it has been trained on already."""
    source, seen = (None, Seen()) if plan.init == "backbone" else open_model(plan.init, plan.classes)
    recipe = source.config if source and not plan.preset else presets.preset_config(plan.preset or presets.DEFAULT)
    config, classes = _settled(recipe, plan, material, source.config if source else None), material.dataset.classes
    return adapted(source, config, classes) if source else new_model(config, classes, plan.backbone), seen.training


def _settled(config: Config, plan: Plan, material: Material, source: Config | None) -> Config:
    """The user's settings come first, then the first model's anchors, then the data's settings, then the preset's."""
    config = config.changed({"antialias": True, **plan.settings})  # as the training batches are
    if source and len(source.anchor_sizes) == len(config.anchor_sizes):  # else it is another network, and is refused
        config = config.changed(
            {"anchor_sizes": source.anchor_sizes, "anchor_ratios": source.anchor_ratios, **plan.settings}
        )
    if not config.fit_to_data:
        return config
    chosen = fitted(config, material.training, plan.settings)
    if source:
        chosen = {name: value for name, value in chosen.items() if not name.startswith("anchor_")}
    if plan.minutes or plan.epochs or plan.steps:
        chosen.pop("epochs", None)
    lines = [f"  {name} = {msgspec.json.encode(value).decode()}" for name, value in chosen.items()]
    say("\n".join(["Settings chosen from the data (change them with --config):", *lines]))
    return config.changed({"threshold": None, **chosen, **plan.settings})


def _finish(run: Run, report: Report) -> Detector:
    model = run.learner.model
    where = f"{run.team.size} × {model.device.type}" if run.team.size > 1 else model.device.type
    training, validation = (len({sample.image for sample in part}) for part in (run.training, run.validation))
    say(
        f"Training on {training:,} images, with {validation:,} for validation, "
        f"on {where} in {str(model.precision).removeprefix('torch.')}."
    )
    run.train()
    plan, page = run.state.plan, run.folder / REPORT
    detector = _kept(run.folder, plan, run.team, run.learner.result if plan.schedule == "joint" else None)
    if review := run.best or run.review(detector.network):  # the best epoch may have come before an interruption
        say(f"\n{review.scores}\n")
    title = f"{Path(plan.data).name}: {run.folder.name}"
    run.team.from_leader(lambda: report(page, title, review, run.state.log))
    say(f"The model is in {run.folder / NAME}. It reports scores above {detector.threshold:g}. See also {page}")
    return detector


def _kept(folder: Path, plan: Plan, team: Team, model: FasterRCNN | None = None) -> Detector:
    """The run's best model. Its weights go into `model`, if there is one, which saves building another."""
    header, weights = team.from_leader(lambda: read_contents(folder / NAME))
    model = model or place(empty_model(header.config, header.classes), plan.device, plan.precision)
    model.load_state_dict(weights)
    model.config = header.config
    return Detector(model, header.seen)

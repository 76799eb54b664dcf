"""The training loop: learn, validate after each epoch, keep the best, and save enough to go on."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import msgspec
import numpy as np
import torch

from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.evaluation.review import Review
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import make_batch
from frcnn.model.records import Losses
from frcnn.terminal import progress_bar, say
from frcnn.training import folder as files
from frcnn.training.batches import Batch, batches, batches_per_epoch, rare_first
from frcnn.training.budget import Budget
from frcnn.training.crops import fixed_crops, repeated
from frcnn.training.guards import memory_advice, stop_requests
from frcnn.training.learner import Learner
from frcnn.training.plan import Material
from frcnn.training.team import Team
from frcnn.training.token_cache import TokenCache
from frcnn.training.validation import subset_size, validate
from frcnn.weights import model_file

READ_EVERY = 1.0  # seconds between readings of the losses, each of which makes the host wait for a GPU
SAVE_EVERY = 100  # seconds
MOST_BAD_STEPS = 20  # in a row
FIRST_LOOK = 0.6  # of a timed run: after this share, an image whose tokens are cached teaches more than a new one


class Run:
    def __init__(
        self, learner: Learner, material: Material, state: files.State, folder: Path, team: Team, began: float
    ) -> None:
        self.learner, self.state, self.folder, self.team = learner, state, folder, team
        self.config, plan = learner.model.config, state.plan
        self.training = repeated(material.training, self.config)
        # In order of their hashes, so that any first few are a fair draw.
        self.validation = fixed_crops(sorted(material.validation, key=lambda sample: sample.fingerprint), self.config)
        self.step_batches = self.config.accumulate * team.size
        self.epoch_steps = math.ceil(batches_per_epoch(self.training, self.config) / self.step_batches)
        steps = plan.steps or (None if plan.epochs else self.config.steps)
        steps = steps or math.ceil((plan.epochs or self.config.epochs) * self.epoch_steps)
        seconds = plan.minutes and 60 * plan.minutes
        self.budget = Budget(steps, seconds, began - state.seconds, state.progress, compiling=plan.compile)
        self.cache = TokenCache(learner.model)
        self.best: Review | None = None  # of this sitting
        self._unread: list[tuple[torch.Tensor, list[Sample]]] = []
        self._bad_steps = 0
        self._last_read = self._last_save = self._save_seconds = self._image_seconds = 0.0

    def train(self) -> None:
        state, budget, team, stream = self.state, self.budget, self.team, self._batches()
        with memory_advice(self.config), closing(stream), stop_requests() as stop, progress_bar() as show:
            self._time_validation()
            self._save()
            budget.first_step = time.monotonic()
            while True:
                unsaved = time.monotonic() + budget.step_seconds - self._last_save
                mine = budget.progress(state.step), stop.is_set(), unsaved, budget.closing_soon
                state.progress, stopping, unsaved, closing_soon = team.most(*mine)
                if state.progress >= 1:
                    break
                if stopping:
                    self._stop()
                validating = self._epoch_is_over() and not closing_soon and self._sound()
                if unsaved > (SAVE_EVERY / 2 if validating else SAVE_EVERY):  # validation can be long
                    self._save()
                if validating:
                    self._validate()
                    self._save()
                self._step(stream)
                if time.monotonic() - self._last_read > READ_EVERY or self.learner.model.device.type == "cpu":
                    self._read_losses()
                    losses = "  ".join(f"{name} {value:.3f}" for name, value in _means(state.losses[-20:]).items())
                    epoch = state.step / self.epoch_steps
                    phase = self.learner.phase.title
                    show(state.progress, budget.seconds_left(state.step), f"{phase}epoch {epoch:.1f}  {losses}")
            if not self._sound():
                self._give_up()
            if self.learner.phase.end < 1:
                say("The run was too short to reach its fourth step, so its model is not a working detector.")
            self._validate()
            state.finished = True
            self._save()

    def _batches(self) -> Generator[Batch]:
        """A timed run may be too short to make every image's tokens. It takes the best, and goes over those again."""
        state, config, team, samples = self.state, self.config, self.team, self.training
        if self.budget.seconds and config.transformer and not config.tile and team.size == 1:
            samples = rare_first(samples, state.plan.seed)
            with closing(batches(samples, config, state.plan.seed, state.step * self.step_batches, ranked=True)) as new:
                while state.progress < FIRST_LOOK:
                    yield next(new)
            samples = samples if self.cache.full else samples[: self._trained_on]
        yield from batches(samples, config, state.plan.seed, state.step * self.step_batches + team.rank, team.size)

    @property
    def _trained_on(self) -> int:
        """Images so far, each as often as it was seen."""
        return self.state.step * self.step_batches * self.config.batch_size

    def _step(self, stream: Iterator[Batch]) -> None:
        state, budget, began = self.state, self.budget, time.monotonic()
        torch.manual_seed(np.random.default_rng([state.plan.seed, 2, state.step, self.team.rank]).integers(2**63))
        parts = [next(stream) for _ in range(self.config.accumulate)]
        device = self.learner.model.device
        inputs = [
            (self.cache.batch(make_batch(images, self.config, device, resize=False), samples, views), targets)
            for samples, images, targets, views in parts
        ]
        losses = self.learner.step(inputs, state.step, state.progress)
        self._unread.append((losses, [sample for part in parts for sample in part.samples]))
        state.step += 1
        budget.took(time.monotonic() - began)
        budget.closing_seconds = len(self._subset()) * self._image_seconds + self._save_seconds

    def _epoch_is_over(self) -> bool:
        """Not if it was already validated before an interruption."""
        validated = self.state.log[-1]["step"] if self.state.log else 0
        return self.state.step % self.epoch_steps == 0 and self.state.step > validated

    def _stop(self) -> NoReturn:
        self._save()
        if not self.state.log:  # a first epoch can be hours of work
            self._write_model(self.state.header)
        say(f'Stopped at step {self.state.step}. Go on with: frcnn train --resume "{self.folder}"')
        raise KeyboardInterrupt

    def _read_losses(self) -> None:
        self._last_read = time.monotonic()
        for losses, samples in self._unread:
            if math.isfinite(sum(values := losses.tolist())):
                self.state.losses.append(values)
                self._bad_steps = 0
                continue
            names = ", ".join(str(sample.image) for sample in samples)
            say(f"Skipped a step whose loss or gradient was not finite, on {names}", by_all=True)
            self._bad_steps += 1
            if self._bad_steps >= MOST_BAD_STEPS:
                self._give_up()
        self._unread.clear()

    def _sound(self) -> bool:
        """One bad step is its batch's fault. After more, the weights may be to blame, and must replace no model."""
        self._read_losses()
        return self.team.most(self._bad_steps)[0] <= 1

    def _give_up(self) -> NoReturn:
        raise FrcnnError(
            f"Training stopped, because {self._bad_steps} steps in a row were not finite. Any model in {self.folder} "
            "is the last good one. Try --precision fp32, or a lower `rate` with --config."
        )

    def _subset(self) -> Sequence[Sample]:
        """The validation images: the same each time, since the first validation is after an epoch or at the end."""
        return self.validation[: subset_size(min(self._trained_on, len(self.training)), self.config)]

    def review(self, model: FasterRCNN) -> Review | None:
        return validate(model, self._subset(), self.team, self.cache)[0] if self.validation else None

    def _time_validation(self) -> None:
        """A timed run has to know how long its last validation will take."""
        for sample in self.validation[:3] if self.budget.seconds else ():  # the first ones warm up
            began = time.monotonic()
            validate(self.learner.result, [sample], Team(), self.cache)
            self._image_seconds = (time.monotonic() - began) / self.team.size

    def _validate(self) -> None:
        """Log the epoch, and write the model file if this is the best yet."""
        state, model, began = self.state, self.learner.result, time.monotonic()
        record = {"step": state.step, "epoch": round(state.step / self.epoch_steps, 3)}
        record |= {"seconds": round(self.budget.spent, 1), **_means(state.losses)}
        header, improved = state.header, True
        truth = self._subset()
        if truth and self.learner.phase.end == 1:  # until then, the RPN and head do not fit together
            review, loss = validate(model, truth, self.team, self.cache)
            scores = review.scores
            self._image_seconds = (time.monotonic() - began) / len(truth)
            ap, ap50 = scores.headline, scores.summary["AP50"] or 0
            record |= {"validation_images": len(truth), "validation_loss": round(loss, 5), "AP": ap, "AP50": ap50}
            improved = all(ap >= earlier.get("AP", 0) for earlier in state.log)
            self.best = review if improved else self.best
            header = msgspec.structs.replace(header, config=self.config.changed({"threshold": review.threshold}))
            say(
                f"Epoch {record['epoch']:.1f}: loss {sum(_means(state.losses).values()):.3f}; on {len(truth)} of "
                f"{len(self.validation)} validation images, loss {loss:.3f}, {scores.protocol} AP {100 * ap:.1f}, "
                f"AP50 {100 * ap50:.1f}{' (best)' * improved}"
            )
        state.log.append({name: value for name, value in record.items() if math.isfinite(value)})
        state.losses.clear()
        if improved:
            self._write_model(header)
        self.team.from_leader(lambda: files.write_log(self.folder, state))

    def _write_model(self, header: model_file.Header) -> None:
        path = self.folder / model_file.NAME
        self.team.from_leader(lambda: model_file.write_model(self.learner.result, header, path))

    def _save(self) -> None:
        self._read_losses()
        began, self.state.seconds = time.monotonic(), self.budget.spent
        tensors = {} if self.state.finished else self.learner.state_dict()
        self.team.from_leader(lambda: files.write_state(self.folder, self.state, tensors))
        self._last_save = time.monotonic()
        self._save_seconds = 2 * (self._last_save - began)  # at the end, the model file is written and read back


def _means(rows: list[list[float]]) -> dict[str, float]:
    return dict(zip(Losses._fields, np.mean(rows, 0).round(5).tolist(), strict=True)) if rows else {}

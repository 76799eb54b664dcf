"""The training loop: learn, validate after each epoch, keep the best."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import safetensors.torch
import torch

from frcnn.data.dataset import Sample
from frcnn.detector import Detector
from frcnn.errors import FrcnnError
from frcnn.evaluation import Scores, score
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import make_batch
from frcnn.model.records import Losses
from frcnn.terminal import progress_bar, say
from frcnn.training.batches import batches, steps_per_epoch
from frcnn.training.budget import INFERENCE_COST, Budget
from frcnn.training.learner import Learner
from frcnn.weights import model_file

METRICS = "metrics.jsonl"
FILES = (model_file.NAME, METRICS)
READ_EVERY = 1.0  # seconds between readings of the losses, each of which makes the host wait for a GPU
SAVE_RATE = 150e6  # bytes a second, until a save has been timed
MOST_BAD_STEPS = 20  # in a row


class Run:
    def __init__(
        self,
        model: FasterRCNN,
        training: Sequence[Sample],
        validation: Sequence[Sample],
        seen: model_file.Seen,
        folder: Path,
        seed: int,
    ) -> None:
        self.config, self.learner = model.config, Learner(model)
        self.training, self.seen, self.folder, self.seed = training, seen, folder, seed
        self.validation = sorted(
            validation, key=lambda sample: sample.fingerprint
        )  # so that any first few are a fair draw
        self.epoch_steps = steps_per_epoch(training, self.config)
        self.step = 0
        self.best: Scores | None = None
        self._unread: list[tuple[torch.Tensor, list[Sample]]] = []
        self._losses: list[list[float]] = []  # since the last validation
        self._bad_steps = 0
        self._validated = False

    def train(self, budget: Budget) -> None:
        last_read = -math.inf
        model_bytes = sum(weight.nbytes for weight in self.learner.model.parameters())
        with closing(batches(self.training, self.config, self.seed)) as stream, progress_bar() as show:
            while (progress := budget.progress(self.step)) < 1:
                if self._losses and self.step % self.epoch_steps == 0 and progress < 0.95:
                    self._validate_and_save(budget)
                began = time.monotonic()
                batch = next(stream)
                images = make_batch(batch.images, self.config, self.learner.model.device, resize=False)
                self._unread.append((self.learner.step(images, batch.targets, self.step, progress), batch.samples))
                self.step += 1
                budget.took(time.monotonic() - began)
                if not self._validated:
                    image_seconds = INFERENCE_COST * budget.step_seconds / self.config.batch_size
                    budget.closing_seconds = self._validation_size() * image_seconds + model_bytes / SAVE_RATE
                if began - last_read > READ_EVERY or self.step % self.epoch_steps == 0:
                    last_read = began
                    self._read_losses()
                    losses = "  ".join(f"{name} {value:.3f}" for name, value in _means(self._losses[-20:]).items())
                    show(
                        progress, budget.seconds_left(self.step), f"epoch {self.step / self.epoch_steps:.1f}  {losses}"
                    )
            self._validate_and_save(budget)

    def kept(self) -> FasterRCNN:
        """The model, with the weights that the run's model file holds."""
        self.learner.result.load_state_dict(safetensors.torch.load_file(self.folder / model_file.NAME))
        return self.learner.result

    def _read_losses(self) -> None:
        for losses, samples in self._unread:
            values = losses.tolist()
            if math.isfinite(sum(values)):
                self._losses.append(values)
                self._bad_steps = 0
                continue
            say(f"Skipped a step whose loss or gradient was not finite: {', '.join(str(s.image) for s in samples)}")
            self._bad_steps += 1
            if self._bad_steps >= MOST_BAD_STEPS:
                raise FrcnnError(f"Training diverged at step {self.step}. Set a lower `rate` with --config.")
        self._unread.clear()

    def _validation_size(self) -> int:
        """As many images as take about a tenth of the time that was spent training before the first validation."""
        return min(len(self.validation), max(8, min(self.step * self.config.batch_size, len(self.training)) // 4))

    def _validate_and_save(self, budget: Budget) -> None:
        began = time.monotonic()
        self._read_losses()
        model = self.learner.result
        record = {"step": self.step, "epoch": round(self.step / self.epoch_steps, 3)}
        record |= {"seconds": round(began - budget.began, 1), **_means(self._losses)}
        self._losses.clear()
        scores = None
        if truth := self.validation[: self._validation_size()]:
            found = list(Detector(model).predict_samples(truth))
            scores = score(truth, found, model.classes, "coco", self.config.max_detections)
            record |= {"validation_images": len(truth), "AP": scores.headline, "AP50": scores.summary["AP50"] or 0}
        improved = scores is None or self.best is None or scores.headline >= self.best.headline
        if improved:
            self.best = scores
            model_file.write_model(model, self.seen, self.folder / model_file.NAME)
        if scores:
            say(
                f"Epoch {record['epoch']:.1f}: {scores.protocol} AP {100 * record['AP']:.1f}, AP50 {100 * record['AP50']:.1f} "
                f"on {len(truth)} of {len(self.validation)} validation images{' (saved)' * improved}"
            )
        with (self.folder / METRICS).open("a" if self._validated else "w", encoding="utf-8") as file:
            print(json.dumps(record), file=file)
        if improved:
            budget.closing_seconds = time.monotonic() - began
        self._validated = True


def _means(rows: list[list[float]]) -> dict[str, float]:
    return {
        name: round(sum(column) / len(column), 5) for name, *column in zip(Losses._fields, *rows, strict=True) if column
    }

"""Scoring the model during a run."""

from collections.abc import Sequence

import numpy as np
import torch

from frcnn.config import Config
from frcnn.data.dataset import Sample
from frcnn.data.images import read_sample
from frcnn.detections import as_pixels, as_target
from frcnn.detector import Detector
from frcnn.evaluation import best_threshold
from frcnn.evaluation.review import Review
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import make_batch
from frcnn.prefetch import prefetched
from frcnn.training.batches import View
from frcnn.training.team import Team
from frcnn.training.token_cache import TokenCache

LEAST = 8  # images


@torch.no_grad()
def validate(model: FasterRCNN, truth: Sequence[Sample], team: Team, cache: TokenCache) -> tuple[Review, float]:
    """The findings and the loss. Each member of the team takes its share of the images, and all get the same result."""
    detector, config, results = Detector(model), model.config, []
    for sample, image in prefetched(read_sample, truth[team.rank :: team.size], lambda read: read[1].size):
        torch.manual_seed(0)  # the loss samples anchors and RoIs; one draw for all epochs makes them comparable
        batch = make_batch([as_pixels(image)], config, model.device)
        batch = model.with_features(cache.batch(batch, [sample], [View(image, mirrored=False)]))
        loss = model.losses(batch, [as_target(sample, sample.boxes)]).total.item()
        results.append((sample, *detector.examine(sample, batch), loss))
    shares = team.gather(results)
    in_order = [shares[i % team.size][i // team.size] for i in range(len(truth))]
    truth, found, evidence, losses = zip(*in_order, strict=True)
    best = best_threshold(truth, found) if config.threshold is None else None
    threshold = config.score_threshold if best is None else round(best, 3)
    return Review(truth, found, evidence, model.classes, config, threshold), float(np.mean(losses))


def subset_size(images_between: int, config: Config) -> int:
    """How many images can be validated in about a tenth of the time of training on `images_between`.

    This is reckoned, not timed, so that a run's result does not depend on the machine's speed. An image costs 0.4 of
    one in training; but 1.5 while its tokens are not cached, which only a small dataset's many epochs make up for.
    """
    usual = images_between // 4
    return max(LEAST, min(usual, max(50, images_between // 15)) if config.transformer else usual)

"""Scoring the model during a run."""

from collections.abc import Sequence

import numpy as np
import torch

from frcnn.config import Config
from frcnn.data.dataset import Sample
from frcnn.detector import Detector
from frcnn.evaluation import best_threshold
from frcnn.evaluation.review import Review
from frcnn.model.faster_rcnn import FasterRCNN
from frcnn.model.inputs import make_batch
from frcnn.prefetch import prefetched
from frcnn.training.batches import View, as_target, as_tensor, read_or_blank
from frcnn.training.crops import crop, crop_count
from frcnn.training.team import Team
from frcnn.training.token_cache import TokenCache

COST = 0.4  # of validating an image, as a share of training on one
TILES = 3  # that prediction takes, for each crop that an epoch takes
LEAST = 8  # images or tiles


@torch.no_grad()
def validate(model: FasterRCNN, truth: Sequence[Sample], team: Team, cache: TokenCache) -> tuple[Review, float]:
    """The findings and the loss. Each member of the team takes its share of the images, and all get the same result."""
    detector, config, results = Detector(model), model.config, []
    for sample, image in prefetched(read_or_blank, truth[team.rank :: team.size]):
        torch.manual_seed(0)  # the loss samples anchors and RoIs; one draw for all epochs makes them comparable
        part, window = crop(sample, config.tile, np.random.default_rng(0)) if config.tile else (sample, None)
        view = View(image.crop(window), mirrored=False)
        batch = model.with_features(
            cache.batch(make_batch([as_tensor(view.image)], config, model.device), [sample], [view])
        )
        loss = model.losses(batch, [as_target(part, part.boxes)]).total.item()
        results.append((sample, *detector.examine(sample, image, batch), loss))
    shares = team.gather(results)
    truth, found, evidence, losses = zip(
        *(shares[i % team.size][i // team.size] for i in range(len(truth))), strict=True
    )
    best = best_threshold(truth, found) if config.threshold is None else None
    threshold = config.score_threshold if best is None else round(best, 3)
    return Review(truth, found, evidence, model.classes, config, threshold), float(np.mean(losses))


def affordable(samples: Sequence[Sample], images_between: int, config: Config) -> Sequence[Sample]:
    """As many of the first images as can be validated in a tenth of the time of training on `images_between`.

    This is reckoned, not timed, so that a run's result does not depend on the machine's speed.
    """
    count = max(LEAST, int(0.1 * images_between / COST))
    if config.tile and samples:
        count = max(2, count // (TILES * crop_count(samples[0], config)))
    return samples[:count]

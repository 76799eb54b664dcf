"""What is trained when, and at what rate."""

import math
from typing import NamedTuple

from frcnn.config import Config
from frcnn.model.faster_rcnn import Part


class Phase(NamedTuple):
    start: float  # as shares of the run
    end: float
    only: Part | None = None  # the part that learns; None for both
    trunk: bool = True  # whether the trunk and pyramid learn with it

    other_proposals: bool = False  # from the last phase's network, while the trunk starts again
    title: str = ""

    def trains(self, weight: str) -> bool:
        part = weight.partition(".")[0]
        return self.only in (part, None) if part in ("rpn", "head") else self.trunk


SCHEDULES = {
    "joint": [Phase(0, 1)],
    # Ren et al., section 3.2. Their code gives the four steps 80,000, 40,000, 80,000 and 40,000 batches.
    "alternating": [
        Phase(0, 1 / 3, "rpn", title="step 1 of 4, "),
        Phase(1 / 3, 1 / 2, "head", other_proposals=True, title="step 2 of 4, "),
        Phase(1 / 2, 5 / 6, "rpn", trunk=False, title="step 3 of 4, "),
        Phase(5 / 6, 1, "head", trunk=False, title="step 4 of 4, "),
    ],
}


def rate_share(config: Config, progress: float) -> float:
    """The learning rate as a share of its peak, when a phase is `progress` of the way from 0 to 1."""
    rising = min(1, 0.02 + progress / config.warmup) if config.warmup else 1
    if config.decay == "cosine":
        return rising * (1 + math.cos(math.pi * min(progress, 1))) / 2
    return rising * (1 if progress < 5 / 7 else 0.1)

"""How long a run lasts, and how far along it is."""

import time
from dataclasses import dataclass, field

CLOSING_SECONDS = 2.0  # for scoring, and for Python to exit
INFERENCE_COST = 0.6  # of validating an image, as a share of training on one, until it has been measured


@dataclass
class Budget:
    """Either a number of steps, or a `time.monotonic()` by which everything must be over."""

    steps: int | None = None
    deadline: float | None = None
    began: float = field(default_factory=time.monotonic)  # the first step
    step_seconds: float = 0
    closing_seconds: float = 0  # the last validation and save

    def progress(self, step: int) -> float:
        """From 0, to 1 when no further step fits. Even the shortest run takes one step."""
        if self.steps is not None:
            return step / self.steps
        assert self.deadline is not None
        last_start = self.deadline - 1.2 * (self.closing_seconds + self.step_seconds) - CLOSING_SECONDS
        return min(1, (time.monotonic() - self.began) / max(last_start - self.began, 1e-9)) if step else 0

    def seconds_left(self, step: int) -> float:
        if self.deadline is not None:
            return max(0, self.deadline - time.monotonic())
        return (time.monotonic() - self.began) * (1 / max(self.progress(step), 1e-9) - 1) + self.closing_seconds

    def took(self, seconds: float) -> None:
        """Note the length of a step."""
        self.step_seconds += (seconds - self.step_seconds) * (0.1 if self.step_seconds else 1)

"""How long a run lasts, and how far along it is."""

import time
from dataclasses import dataclass, field

EXIT_SECONDS = 3.0  # for the report, and for Python to shut down


@dataclass
class Budget:
    """Either a number of steps, or a number of seconds within which everything must be over."""

    steps: int | None
    seconds: float | None
    began: float  # on the clock of `time.monotonic`, and earlier by what was spent before an interruption
    done: float = 0  # the progress when this sitting's first step began...
    first_step: float = field(default_factory=lambda: time.monotonic())  # ...and the time
    step_seconds: float = 0
    closing_seconds: float = 0  # the last validation and save
    compiling: bool = False  # in the first step

    @property
    def spent(self) -> float:
        return time.monotonic() - self.began

    @property
    def closing_soon(self) -> bool:
        """Whether there is no time for another validation before the last."""
        reserve = 3 * (self.closing_seconds + self.step_seconds) + EXIT_SECONDS
        return self.seconds is not None and self.seconds - self.spent < reserve

    def progress(self, step: int) -> float:
        """From 0, to 1 when no further step fits. Even the shortest run takes one step."""
        if self.seconds is None:
            return step / (self.steps or 1)
        last_start = self.began + self.seconds - 1.2 * (self.closing_seconds + self.step_seconds) - EXIT_SECONDS
        share = (time.monotonic() - self.first_step) / max(last_start - self.first_step, 1e-9)
        return 0 if not step else 1 if share >= 1 else self.done + (1 - self.done) * share

    def seconds_left(self, step: int) -> float:
        if self.seconds is not None:
            return max(0, self.seconds - self.spent)
        progress = self.progress(step)
        return (time.monotonic() - self.first_step) * (1 - progress) / max(progress - self.done, 1e-9)

    def took(self, seconds: float) -> None:
        """Note the length of a step. One that compiled is no part of the schedule, nor like those to come."""
        if self.compiling:
            self.compiling, self.first_step = False, time.monotonic()
        else:
            self.step_seconds += (seconds - self.step_seconds) * (0.1 if self.step_seconds else 1)

"""The processes that train one model together under torchrun. A lone process is a team of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from frcnn.errors import FrcnnError


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone reads and writes the run's folder, so machines need no shared disk."""
        return self.rank == 0

    def gather[Result](self, part: Result) -> list[Result]:
        """Every member's part, in order of rank."""
        parts = [part] * self.size
        if self.size > 1:
            distributed.all_gather_object(parts, part)
        return parts

    def most(self, *values: float) -> list[float]:
        """The largest of each value over all members."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def from_leader[Result](self, work: Callable[[], Result]) -> Result:
        """Only the leader does the work. All get its result, or all stop with its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (FrcnnError, OSError) as error:
                outcome[1] = str(error)
        distributed.broadcast_object_list(outcome, 0)
        if outcome[1]:
            raise FrcnnError(outcome[1])
        return outcome[0]


@contextmanager
def joined() -> Iterator[Team]:
    """The team agrees through gloo, on the CPU, so that agreeing never waits for a GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    distributed.init_process_group("gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size())
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):  # gloo raises no kind of its own
            raise
        raise FrcnnError(f"Lost touch with another process. Start them all again with --resume. ({error})") from error
    finally:
        distributed.destroy_process_group()

"""The convolutional trunk: a timm classifier, cut short and rewritten with its batch norm frozen and folded."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.errors import FrcnnError
from frcnn.model.rewriting import cut, fuse


class Trunk(nn.Module):
    """Gives one map for each of `config.trunk_strides`, with the matching number of `channels`."""

    def __init__(self, network: Any, config: Config) -> None:
        super().__init__()
        try:
            stages = {stage["reduction"]: stage["module"] for stage in network.feature_info}
            taps = config.taps or [stages[stride] for stride in config.trunk_strides]
            frozen = [module for stride, module in stages.items() if stride <= config.frozen_stride]
            self.body = cut(network.eval(), list(taps), frozen)
            with torch.no_grad():
                maps = self.body(torch.zeros(1, 3, 64, 96))
            if [level.shape[2:] for level in maps] != [(64 // stride, 96 // stride) for stride in config.trunk_strides]:
                raise ValueError("its maps have other shapes")
        except Exception as error:
            raise FrcnnError(
                f"{config.backbone} cannot be the trunk: it must be a convolutional network that takes any image size "
                f"and has maps at strides {', '.join(map(str, config.trunk_strides))}."
            ) from error
        self.convs = fuse(self.body)
        self.channels = [level.shape[1] for level in maps]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.body(pixels)

    def train(self, mode: bool = True) -> Self:
        """A detector's batches are too small for batch statistics, so any norm that was not folded stays frozen too."""
        return super().train(False)

"""The feature pyramid (Lin et al. 2017): coarse maps pass their meaning down to the fine ones."""

import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.layers import Conv


class Pyramid(nn.Module):
    def __init__(self, channels: list[int], config: Config) -> None:
        super().__init__()
        width, self.top = config.pyramid_width, config.pyramid_top
        self.lateral = nn.ModuleList(Conv(inputs, width, 1) for inputs in channels)
        self.smooth = nn.ModuleList(Conv(width, width, 3) for _ in channels)
        self.norms = nn.ModuleList(nn.GroupNorm(16, width) for _ in channels if config.pyramid_norm)
        for layer in self.modules():
            if isinstance(layer, Conv) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, a=1)
                nn.init.zeros_(layer.bias)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        merged = None
        for level in reversed(range(len(maps))):
            above = None if merged is None else F.interpolate(merged, maps[level].shape[2:]).to(merged.dtype)
            merged = self.lateral[level](maps[level], above)
            smoothed = self.smooth[level](merged)
            levels.insert(0, self.norms[level](smoothed) if self.norms else smoothed)
        return [*levels, levels[-1][:, :, ::2, ::2]] if self.top else levels

"""The feature pyramid (Lin et al. 2017): coarse maps pass their meaning down to the fine ones."""

import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.cues import CellCues, Tokens
from frcnn.model.layers import Conv


class Pyramid(nn.Module):
    def __init__(self, channels: list[int], config: Config, token_channels: int = 0) -> None:
        super().__init__()
        width, self.top = config.pyramid_width, config.pyramid_top
        self.lateral = nn.ModuleList(Conv(inputs, width, 1) for inputs in channels)
        self.smooth = nn.ModuleList(Conv(width, width, 3) for _ in config.strides)
        self.norms = nn.ModuleList(nn.GroupNorm(16, width) for _ in config.strides if config.pyramid_norm)
        self.cues = CellCues(token_channels, width) if token_channels else None
        for layer in self.modules():
            if isinstance(layer, Conv) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, a=1)
                nn.init.zeros_(layer.bias)
        for weight in self.lateral.parameters() if self.cues else ():  # until it has learnt, the trunk only adds noise
            weight.data *= 0.1

    def forward(self, maps: list[Tensor], tokens: list[Tokens]) -> list[Tensor]:
        """Empties `maps`, so that each is freed once it has been read."""
        merged = self._with_tokens(self.cues, maps.pop(), tokens) if self.cues else self._top_down(maps)
        levels = [smooth(merged.pop(0)) for smooth in self.smooth]
        if self.norms:
            levels = [norm(level) for norm, level in zip(self.norms, levels, strict=True)]
        return [*levels, levels[-1][:, :, ::2, ::2]] if self.top else levels

    def _top_down(self, maps: list[Tensor]) -> list[Tensor]:
        merged: list[Tensor] = []
        for lateral in reversed(self.lateral):
            level = maps.pop()
            above = F.interpolate(merged[0], level.shape[2:]).to(merged[0].dtype) if merged else None
            merged.insert(0, lateral(level, above))
        return merged

    def _with_tokens(self, cues: CellCues, fine: Tensor, tokens: list[Tokens]) -> list[Tensor]:
        """The transformer gives all three levels their meaning, and the trunk adds detail to the finest."""
        middle = cues(tokens, (fine.shape[2] // 2, fine.shape[3] // 2), stride=16)
        above = F.interpolate(middle, fine.shape[2:], mode="bilinear").to(middle.dtype)
        return [self.lateral[0](fine, above), middle, F.avg_pool2d(middle, 2)]

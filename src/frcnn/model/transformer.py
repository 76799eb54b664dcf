"""A frozen vision transformer, such as DINOv2 (Oquab et al. 2023), which knows objects without having seen a label."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.config import Config
from frcnn.model.inputs import least, prepared
from frcnn.model.layers import Linear

MOST_ELONGATED = 8  # a thinner image is squeezed


class Transformer(nn.Module):
    """Sees each image alone and whole, in about the same number of patches, whatever size the trunk sees it at."""

    def __init__(self, network: Any, config: Config) -> None:
        super().__init__()
        self.config = config.changed({name: network.pretrained_cfg[name] for name in ("mean", "std")})
        self.width = network.embed_dim
        self.patches, self.summary = network.patch_embed.proj, network.cls_token
        self.positions, self.grid = network.pos_embed, network.patch_embed.grid_size
        self.blocks = network.blocks[: max(config.transformer_blocks)]
        for name, layer in list(self.named_modules()):
            if isinstance(layer, nn.Linear):
                quick = Linear(layer.in_features, layer.out_features, relu=False, device="meta")
                quick.weight, quick.bias = layer.weight, layer.bias
                self.set_submodule(name, quick)
        self.requires_grad_(False)

    @torch.no_grad()
    def forward(self, image: Tensor) -> Tensor:
        """Tokens (rows, columns, blocks, C) that cover an RGB image (3, H, W) exactly."""
        config, side = self.config, self.patches.stride[0]
        height, width = (least(own, MOST_ELONGATED * other) for own, other in (image.shape[1:], image.shape[:0:-1]))
        rows = (math.trunc((4 * config.transformer_tokens * height / width) ** 0.5) + 1) // 2  # to the nearest
        columns = (math.trunc((4 * config.transformer_tokens * width / height) ** 0.5) + 1) // 2
        pixels = prepared(image, (side * rows, side * columns), config, self.positions.device)
        positions = self.positions[:, 1:].unflatten(1, self.grid).permute(0, 3, 1, 2)
        x = self.patches(pixels) + F.interpolate(positions, (rows, columns), mode="bicubic", antialias=True)
        x, taps = torch.cat([self.summary + self.positions[:, :1], x.flatten(2).mT], 1), []
        for number, block in enumerate(self.blocks, 1):
            block.attn.fused_attn = not (x.is_cpu and torch.is_autocast_enabled("cpu"))  # which is slow in 16 bits
            x = block(x)
            if number in config.transformer_blocks:
                taps.append(F.layer_norm(x[0, 1:].float(), (self.width,), eps=1e-6))
        return torch.stack(taps, 1).unflatten(0, (rows, columns))

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

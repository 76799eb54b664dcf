"""Every setting of the detector and its training. The defaults are the classic VGG16 network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from frcnn.errors import FrcnnError

LEAST_TILE = 32  # px

Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
Few = Annotated[int, msgspec.Meta(ge=0, le=64)]
Width = Annotated[int, msgspec.Meta(ge=0, le=8192)]
Pixels = Annotated[int, msgspec.Meta(ge=32, le=16_384)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Positives = Annotated[tuple[Positive, ...], msgspec.Meta(min_length=1, max_length=16)]


class Config(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # Input
    short_side: Pixels = 600
    long_side: Pixels = 1000  # at most; it wins over short_side
    tile: Annotated[int, msgspec.Meta(ge=0, le=65_536)] = 0  # px: train on crops, and predict in tiles, of this side
    antialias: bool = False
    pad_to: Count = 1  # a batch's height and width are multiples of this
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)

    # Trunk and pyramid
    backbone: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")] = "vgg16.tv_in1k"  # a name in timm's own registry
    strides: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)] = (16,)  # of the maps taken from the trunk
    taps: tuple[str, ...] = ()  # the modules that give those maps, if not the last of each stride
    frozen_stride: Few = 2  # the trunk is not trained up to and including its map of this stride
    pyramid_width: Width = 0  # 0: no pyramid
    pyramid_norm: bool = False  # group norm
    pyramid_top: bool = False  # one more, subsampled level, for the RPN only
    transformer: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]*$")] = ""  # a frozen ViT from timm, beside the trunk
    transformer_blocks: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)] = (9, 12)  # whose tokens are read
    transformer_tokens: Annotated[int, msgspec.Meta(ge=32, le=8192)] = 768  # about this many patches cover an image

    # Region proposal network
    anchor_sizes: tuple[Positives, ...] = ((128, 256, 512),)  # for each level
    anchor_ratios: Positives = (0.5, 1, 2)  # height ÷ width
    torchvision_anchors: bool = False  # rounded, and on the cells' corners
    rpn_width: Width = 256
    rpn_depth: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    rpn_softmax: bool = True  # two scores an anchor, or one
    inside_anchors_only: bool = True  # anchors that cross the border are not trained
    anchor_positive_iou: Fraction = 0.7
    anchor_negative_iou: Fraction = 0.3
    anchor_samples: Count = 256
    anchor_positive_share: Fraction = 0.5
    train_proposals: tuple[Count, Count] = (12_000, 2000)  # before NMS, for each level; after NMS, in all
    test_proposals: tuple[Count, Count] = (6000, 300)
    proposal_min_side: Positive = 16
    proposal_min_score: Fraction = 0
    proposal_nms: Fraction = 0.7

    # Head
    roi_positive_iou: Fraction = 0.5
    roi_negative_iou: tuple[Fraction, Fraction] = (0.1, 0.5)
    roi_samples: Count = 256
    roi_positive_share: Fraction = 0.25
    roi_jitter: Few = 0  # shaken copies of each object, added to the proposals
    pooling: Literal["max", "align"] = "max"
    pool_size: Annotated[int, msgspec.Meta(ge=1, le=32)] = 7
    pool_canonical_side: Positive = 224  # a RoI of this side is pooled from the stride-16 level
    head_convs: Few = 0
    head_widths: tuple[Width, ...] = (4096, 4096)
    head_norm: bool = False  # centre each pooled RoI, and normalise the hidden layers
    dropout: Fraction = 0.5
    box_per_class: bool = True
    box_loss: Literal["smooth_l1", "giou"] = "smooth_l1"
    box_beta: Positive = 1  # where smooth L1 turns from square to straight

    # Detections
    head_passes: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1  # each later one judges the box that the last refined
    objectness_power: Fraction = 0  # scores are multiplied by the RPN's, to this power
    min_score: Fraction = 0.05
    nms: Fraction = 0.3
    soft_nms: Fraction = 0  # σ of soft NMS, in place of `nms`, which still thins tiles and `agnostic`; 0: none
    max_detections: Count = 100
    threshold: Fraction | None = 0.5  # `predict` hides lower scores; None: the best F1 on validation sets it

    # Training
    fit_to_data: bool = False  # choose the image size, anchors, caps, epochs and threshold from the data
    epochs: Count = 14  # when no length is given
    steps: Count | None = None  # instead of `epochs`
    batch_size: Count = 1
    accumulate: Count = 1  # batches a step
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"  # muon: for the new hidden layers, and AdamW for the rest
    rate: Positive = 0.001
    trunk_rate: Positive = 1  # as a multiple of `rate`
    bias_rate: Positive = 1  # likewise
    muon_rate: Positive = 4  # likewise
    weight_decay: Fraction = 0.0005
    warmup: Fraction = 0  # the share of the run over which the rate rises
    decay: Literal["step", "cosine"] = "step"  # step: ×0.1 at 5/7 of the run
    max_gradient: Positive | None = None  # a longer gradient is shortened to this norm
    average: Fraction = 0  # the saved weights are a running average over about this share of the steps so far
    flip: bool = True
    zoom: tuple[Positive, Positive] = (1, 1)  # the range of a random factor on the image size

    def __post_init__(self) -> None:
        levels = len(self.strides) + self.pyramid_top
        if len(self.anchor_sizes) != levels or len({len(sizes) for sizes in self.anchor_sizes}) != 1:
            raise ValueError(f"`anchor_sizes` needs {levels} lists of one length, one for each level")
        if levels > 1 and not self.pyramid_width:
            raise ValueError("several levels need a `pyramid_width`")
        if self.pyramid_norm and self.pyramid_width % 16:
            raise ValueError("with `pyramid_norm`, `pyramid_width` must be a multiple of 16")
        if not self.rpn_width or not all(self.head_widths):
            raise ValueError("`rpn_width` and `head_widths` must be above 0")
        if self.transformer and (self.strides != (8, 16, 32) or self.pad_to % 32 or self.pyramid_top):
            raise ValueError("a `transformer` needs `strides` of 8, 16 and 32, a `pad_to` of 32 and no `pyramid_top`")
        if (self.head_passes > 1 and self.box_per_class) or (self.transformer and not self.head_widths):
            raise ValueError("`head_passes` cannot go with `box_per_class`, and a `transformer` needs `head_widths`")
        if 0 < self.tile < LEAST_TILE:
            raise ValueError(f"`tile` must be 0, or at least {LEAST_TILE}")

    @property
    def trunk_strides(self) -> tuple[int, ...]:
        """Beside a transformer, the convolutional trunk gives only the finest map."""
        return self.strides[:1] if self.transformer else self.strides

    @property
    def score_threshold(self) -> float:
        return 0.5 if self.threshold is None else self.threshold

    def changed(self, changes: Mapping[str, Any], source: object = "settings") -> Config:
        """A checked copy with some settings replaced. `source` names where they came from, for the error."""
        try:
            return msgspec.convert(msgspec.structs.asdict(self) | dict(changes), Config, strict=False)
        except msgspec.ValidationError as error:
            raise FrcnnError(f"{source}: {str(error).replace('$.', '')}") from None


def read_settings(settings: Mapping[str, Any] | str | Path | None) -> tuple[Mapping[str, Any], object]:
    """Changes to a preset, given directly or in a TOML, YAML or JSON file, and what to call them in an error."""
    if not isinstance(settings, str | Path):
        return settings or {}, "settings"
    path = Path(settings)
    decoder = {".toml": msgspec.toml, ".json": msgspec.json}.get(path.suffix.lower(), msgspec.yaml)
    try:
        return decoder.decode(path.read_text("utf-8-sig"), type=dict[str, Any] | None) or {}, path
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise FrcnnError(f"{path} cannot be read as settings: {error}") from error

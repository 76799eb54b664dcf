"""The named configurations."""

from msgspec.structs import replace

from frcnn.config import Config
from frcnn.errors import FrcnnError

VGG16 = Config()

VGG16_PAPER = Config(rpn_width=512, roi_samples=128, roi_negative_iou=(0, 0.5), batch_size=2, bias_rate=2, steps=70_000)

RESNET50_FPN = Config(
    short_side=800,
    long_side=1333,
    pad_to=32,
    backbone="resnet50.tv_in1k",
    strides=(4, 8, 16, 32),
    frozen_stride=4,
    pyramid_width=256,
    pyramid_top=True,
    anchor_sizes=((32,), (64,), (128,), (256,), (512,)),
    torchvision_anchors=True,
    rpn_softmax=False,
    inside_anchors_only=False,
    train_proposals=(2000, 2000),
    test_proposals=(1000, 1000),
    proposal_min_side=0.001,
    roi_negative_iou=(0, 0.5),
    roi_samples=512,
    pooling="align",
    head_widths=(1024, 1024),
    dropout=0,
    box_beta=1 / 9,
    nms=0.5,
    batch_size=2,
    rate=0.005,
    weight_decay=0.0001,
    warmup=0.1,
)

RESNET50_FPN_V2 = replace(RESNET50_FPN, rpn_depth=2, head_convs=4, head_widths=(1024,))

MOBILENET_FPN = replace(
    RESNET50_FPN,
    backbone="mobilenetv3_large_100.ra_in1k",
    strides=(32, 32),
    taps=("blocks.5.0", "blocks.6"),
    frozen_stride=8,
    anchor_sizes=((32, 64, 128, 256, 512),) * 3,
    proposal_min_score=0.05,
)

FAST = Config(
    short_side=384,
    long_side=640,
    antialias=True,
    pad_to=32,
    backbone="resnet18.a1_in1k",
    strides=(8, 16, 32),
    frozen_stride=4,
    pyramid_width=128,
    pyramid_norm=True,
    anchor_sizes=((24, 40), (64, 104), (176, 288)),
    rpn_width=128,
    rpn_softmax=False,
    inside_anchors_only=False,
    anchor_positive_iou=0.6,
    train_proposals=(400, 300),
    test_proposals=(300, 100),
    proposal_min_side=2,
    roi_negative_iou=(0, 0.5),
    roi_samples=128,
    roi_positive_share=0.5,
    roi_jitter=4,
    pooling="align",
    pool_canonical_side=112,
    head_widths=(256, 256),
    head_norm=True,
    dropout=0,
    box_per_class=False,
    box_loss="giou",
    nms=0.5,
    soft_nms=0.5,
    fit_to_data=True,
    batch_size=2,
    optimizer="muon",
    rate=0.001,
    trunk_rate=0.5,
    weight_decay=0.05,
    warmup=0.05,
    decay="cosine",
    max_gradient=5,
    average=0.1,
    zoom=(0.8, 1.2),
)

BALANCED = replace(
    FAST, transformer="vit_small_patch14_dinov2.lvd142m", test_proposals=(600, 300), head_passes=2, objectness_power=0.3
)

PRESETS = {
    "balanced": BALANCED,
    "fast": FAST,
    "vgg16": VGG16,
    "vgg16-paper": VGG16_PAPER,
    "resnet50-fpn": RESNET50_FPN,
    "resnet50-fpn-v2": RESNET50_FPN_V2,
    "mobilenet-fpn": MOBILENET_FPN,
}
DEFAULT = "balanced"
BUNDLED = "voc"  # the model inside the package


def preset_config(name: str) -> Config:
    if name not in PRESETS:
        raise FrcnnError(f"There is no preset called {name!r}. Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]

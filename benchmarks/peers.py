"""The networks of speed.py in torchvision and detectron2. This also runs in detectron2's environment, without frcnn."""

import re
from collections import OrderedDict

import torch
import torchvision
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign, roi_pool

TO_DETECTRON2 = {  # from torchvision's names, in turn
    r"body\.(conv1|bn1)": r"bottom_up.stem.\1",
    r"body\.layer(\d)": lambda found: f"bottom_up.res{int(found[1]) + 1}",
    r"bn(\d)": r"conv\1.norm",
    r"downsample\.0": "shortcut",
    r"downsample\.1": "shortcut.norm",
    r"fpn\.inner_blocks\.(\d)\.0": lambda found: f"fpn_lateral{int(found[1]) + 2}",
    r"fpn\.layer_blocks\.(\d)\.0": lambda found: f"fpn_output{int(found[1]) + 2}",
    r"rpn\.head\.conv\.0\.0": "proposal_generator.rpn_head.conv",
    r"rpn\.head\.cls_logits": "proposal_generator.rpn_head.objectness_logits",
    r"rpn\.head\.bbox_pred": "proposal_generator.rpn_head.anchor_deltas",
    r"fc([67])": lambda found: f"fc{int(found[1]) - 5}",
}


class MaxPool(MultiScaleRoIAlign):
    def forward(self, maps: OrderedDict, boxes: list[torch.Tensor], _: object) -> torch.Tensor:
        # In fp32, which autocast sees to only on a GPU.
        return roi_pool(maps["0"].float(), [own.float() for own in boxes], 7, 1 / 16)


def torchvision_network(name: str) -> FasterRCNN:
    if name == "resnet50-fpn":  # as for pre-trained weights: frozen batch norm, and three stages trained
        return FasterRCNN(resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3), 91)
    trunk = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])[:-1]
    trunk[:10].requires_grad_(False)
    trunk.out_channels = 512
    return FasterRCNN(
        trunk,
        min_size=600,
        max_size=1000,
        size_divisible=1,
        rpn_anchor_generator=AnchorGenerator(((128, 256, 512),), ((0.5, 1, 2),)),
        rpn_pre_nms_top_n_train=12_000,
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MaxPool(["0"], 7, 2),
        box_head=TwoMLPHead(512 * 49, 4096),
        box_predictor=FastRCNNPredictor(4096, 21),
        box_batch_size_per_image=256,
        box_nms_thresh=0.3,
    )


def detectron2_network(weights: dict[str, torch.Tensor], device: str) -> torch.nn.Module:
    """Its own R50-FPN recipe, changed to take torchvision's weights and proposal count."""
    from detectron2 import model_zoo, modeling

    config = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml")
    model = config.MODEL
    model.DEVICE, model.PIXEL_MEAN, model.PIXEL_STD = device, [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
    model.RESNETS.STRIDE_IN_1X1, model.ROI_HEADS.NUM_CLASSES, model.RPN.POST_NMS_TOPK_TRAIN = False, 90, 2000
    renamed = {}
    for name, weight in weights.items():
        for pattern, replacement in TO_DETECTRON2.items():
            name = re.sub(pattern, replacement, name)
        # Its background comes last, and has no box.
        renamed[name] = weight.roll(-1, 0) if "cls_score" in name else weight[4:] if "bbox_pred" in name else weight
    network = modeling.build_model(config)
    network.load_state_dict(renamed)
    return network

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

import frcnn
from frcnn import FrcnnError, Objects
from frcnn.weights import torchvision_checkpoint
from frcnn.weights.torchvision_checkpoint import convert

BUILDERS = {
    "resnet50-fpn": detection.fasterrcnn_resnet50_fpn,
    "resnet50-fpn-v2": detection.fasterrcnn_resnet50_fpn_v2,
    "mobilenet-fpn": detection.fasterrcnn_mobilenet_v3_large_fpn,
}
TARGET = {"boxes": torch.tensor([[20.0, 30, 120, 110]]), "labels": torch.tensor([2])}


def torchvision_model(preset, images, slots=4, **options):
    """Random weights, with batch norm fitted to the images and scores spread out, as training would leave them."""
    torch.manual_seed(0)
    model = BUILDERS[preset](weights=None, weights_backbone=None, num_classes=slots, **options)
    with torch.no_grad():
        for name, layer in model.named_modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.uniform_(0.5, 1.5).mul_(0.2 if name.endswith("bn3") else 1)
                layer.bias.normal_(std=0.2)
        model.rpn.head.cls_logits.weight *= 10
        model.roi_heads.box_predictor.cls_score.weight *= 10
        model(images, [TARGET] * len(images))
    return model.eval()


def assert_same_detections(found, expected):
    """Near ties may swap places, so each of torchvision's detections is looked for among ours."""
    boxes, scores, labels = (expected[name].detach().numpy()[:, None] for name in ("boxes", "scores", "labels"))
    same = (abs(boxes - found.boxes).max(2) < 0.1) & (abs(scores - found.scores) < 0.001) & (labels == found.labels + 1)
    assert len(found) == len(boxes) > 10
    assert same.any(1).all()


@pytest.mark.parametrize("preset", BUILDERS)
def test_detections_match_on_real_photos(preset, shared, tmp_path):
    photos = [shared / "formats" / "images" / name for name in ("2007_000027.jpg", "2007_000032.jpg")]
    theirs = torchvision_model(preset, [to_tensor(Image.open(photo)) for photo in photos])
    torch.save(theirs.state_dict(), tmp_path / "model.pth")
    ours = frcnn.load(tmp_path / "model.pth", "cpu", "fp32")
    for photo in photos:
        with torch.no_grad():
            assert_same_detections(ours.predict(photo, score=0.05), theirs([to_tensor(Image.open(photo))])[0])


@pytest.mark.parametrize("preset", BUILDERS)
def test_losses_and_gradients_match(preset):
    """With everything sampled, neither side has anything random left."""
    image = torch.rand(3, 128, 160, generator=torch.Generator().manual_seed(0))
    caps = {"rpn_batch_size_per_image": 10**5, "box_batch_size_per_image": 10**5, "rpn_post_nms_top_n_train": 20}
    theirs = torchvision_model(preset, [image], min_size=128, **caps).train()
    for layer in theirs.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eval()
    ours = convert(theirs.state_dict())
    changes = {"short_side": 128, "anchor_samples": 10**5, "roi_samples": 10**5, "train_proposals": (2000, 20)}
    ours.config = ours.rpn.config = ours.head.config = ours.config.changed(changes)

    expected, got = theirs([image], [TARGET]), ours.losses([image], [Objects(TARGET["boxes"], TARGET["labels"] - 1)])
    names = "loss_objectness", "loss_rpn_box_reg", "loss_classifier", "loss_box_reg"
    assert [loss.item() for loss in got] == pytest.approx([expected[name].item() for name in names], rel=1e-3)
    (got.total + sum(expected.values())).backward()
    last = [layer for layer in theirs.backbone.body.modules() if isinstance(layer, torch.nn.Conv2d)][-1].weight.grad
    assert (ours.trunk.convs[-1].weight.grad - last).norm() < 0.02 * last.norm()


@pytest.fixture(scope="module")
def state():
    return torchvision_model("mobilenet-fpn", [torch.rand(3, 128, 160)], slots=91, min_size=128).state_dict()


def test_old_names_and_training_scripts_wrappers_give_the_same_weights(state, tmp_path):
    old = {"module." + re.sub(r"(_blocks\.\d|head\.conv)(\.0)+\.", r"\1.", key): state[key] for key in sorted(state)}
    assert {"module.rpn.head.conv.weight", "module.backbone.fpn.inner_blocks.1.bias"} <= old.keys()
    torch.save({"epoch": 3, "model": old}, tmp_path / "old.pth")
    torch.testing.assert_close(frcnn.load(tmp_path / "old.pth", "cpu").model.state_dict(), convert(state).state_dict())


def test_only_the_published_v1_file_gets_an_epsilon_of_zero(state):
    weight, variance = state["backbone.body.0.1.weight"], state["backbone.body.0.1.running_var"]
    for digest, eps in ("258fb6c6ab", 0), ("0123", 1e-5):
        assert torch.equal(convert(state, digest=digest).trunk.convs[0].scale, weight * (variance + eps).rsqrt())


def test_class_names_are_given_or_cocos_or_numbers(state):
    assert convert(state).classes[:2] + convert(state).classes[11:13] == ["person", "bicycle", "12", "stop sign"]
    few = {key: value[: len(value) // 91 * 3] if "box_predictor" in key else value for key, value in state.items()}
    assert (convert(few).classes, convert(few, ["a", "b"]).classes) == (["1", "2"], ["a", "b"])
    with pytest.raises(FrcnnError, match="needs 2 different class names"):
        convert(few, ["a"])


def test_a_checkpoint_is_fine_tuned_on_new_classes(state, shapes, tmp_path):
    torch.save(state, tmp_path / "coco.pth")
    tuned = frcnn.train(shapes, init=tmp_path / "coco.pth", steps=2, config={"short_side": 64}, device="cpu")
    assert tuned.classes == ["blue", "red"]
    first, last = (tuned.model.trunk.convs[place].weight for place in (0, -1))
    assert torch.equal(first, state["backbone.body.0.0.weight"])
    assert 0 < (last - state["backbone.body.16.0.weight"]).norm() < 0.5 * last.norm()


def test_coco_is_downloaded_or_says_why_not(state, monkeypatch):
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: state)
    assert frcnn.load("coco", "cpu").classes[0] == "person"

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", offline)
    with pytest.raises(FrcnnError, match=re.escape(f"Could not download {torchvision_checkpoint.COCO.url} (no route)")):
        frcnn.load("coco")


def test_code_in_a_pickle_is_refused_and_not_run(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"model": Toucher()}, tmp_path / "code.pth")
    with pytest.raises(FrcnnError, match=r"code\.pth .* never run"):
        frcnn.load(tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("saved", [[1, 2], {"fc.weight": torch.ones(2, 2)}, {"roi_heads.x": torch.ones(1)}, np.pi])
def test_other_checkpoints_are_refused(saved, tmp_path):
    torch.save(saved, tmp_path / "other.pth")
    with pytest.raises(FrcnnError, match=r"other\.pth is not a torchvision Faster R-CNN"):
        frcnn.load(tmp_path / "other.pth")

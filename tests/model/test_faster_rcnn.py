import pytest
import torch
import torchvision

import frcnn
from frcnn import Objects, hardware, presets
from frcnn.model import sampling
from frcnn.model.records import Features
from frcnn.model.rpn import RPN

NOTHING = Objects(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
ONE = Objects(torch.tensor([[10.0, 10, 50, 40]]), torch.tensor([1]))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


@pytest.mark.parametrize("preset", presets.PRESETS)
@pytest.mark.parametrize("device", DEVICES)
def test_every_preset_learns_from_and_detects_in_mixed_batches(preset, device, small):
    torch.manual_seed(0)
    model = frcnn.build(preset, ["a", "b"], pretrained=False, config=small(preset))
    images = [torch.rand(3, 60, 90), torch.randint(256, (3, 200, 70), dtype=torch.uint8), torch.rand(3, 1, 500)]
    native = hardware.choose_precision("auto", torch.device(device)) != torch.float32
    narrow = {"balanced": ["bf16", "fp16"], "fast": ["bf16"]}.get(preset, ["bf16"] * native)  # emulation is slow
    for precision in "fp32", *narrow:
        hardware.place(model, device, precision).train().zero_grad()
        losses = model.losses(images, [ONE, NOTHING, NOTHING])
        losses.total.backward()
        assert all(0 < loss < 20 and loss.dtype == torch.float32 for loss in losses)
        assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)
        for image, found in zip(images, model.eval().detect(images, min_score=0), strict=True):
            limits = torch.tensor([image.shape[2], image.shape[1]] * 2) + 1e-3
            assert ((found.boxes >= 0) & (found.boxes.cpu() <= limits).to(device)).all()
        assert len(model.detect(images[:1], min_score=0)[0].boxes)
        assert not len(model.detect(images[:1], min_score=1)[0].boxes)

    losses = model.train().losses(images[:1], [NOTHING])
    assert losses.rpn_class > 0 and losses.head_class > 0 and losses.rpn_box == losses.head_box == 0


@pytest.mark.parametrize("depth", [1, 2])
def test_the_rpn_on_sampled_patches_has_the_dense_outputs_and_gradients(depth):
    torch.manual_seed(0)
    rpn = RPN(8, presets.FAST.changed({"rpn_depth": depth, "rpn_width": 8}))
    for weight in rpn.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    maps = [torch.randn(2, 8, *size, requires_grad=True) for size in ((6, 9), (3, 5), (1, 2))]
    dense = [torch.cat(outputs, 1) for outputs in zip(*map(rpn, maps), strict=True)]
    images, places = torch.randint(2, (400,)), torch.randint(dense[0].shape[1], (400,))
    results = []
    for logits, deltas in (
        rpn.at(Features(maps, [8, 16, 32], (48, 72)), images, places),
        [d[images, places] for d in dense],
    ):
        gradients = torch.autograd.grad(logits.sin().sum() + deltas.sin().sum(), [*maps, *rpn.parameters()])
        results.append((logits, deltas, *gradients))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_labels_match_torchvisions_matcher_however_the_work_is_split(monkeypatch):
    torch.manual_seed(0)
    corners = torch.rand(540, 2) * 100
    boxes, truth = torch.cat([corners, corners + 10 + torch.rand(540, 2) * 30], 1).split(500)
    matcher = torchvision.models.detection._utils.Matcher(0.7, 0.3, allow_low_quality_matches=True)
    matches = matcher(torchvision.ops.box_iou(truth, boxes))
    monkeypatch.setattr(sampling, "PAIRS_AT_ONCE", 1500)
    labelled = sampling.label(boxes, Objects(truth, torch.arange(40)), 0.7, (0, 0.3), keep_best=True)
    assert torch.equal(labelled.labels, matches + 1)  # there −1 is background and −2 is neither


def test_ignored_regions_are_neither_positive_nor_background():
    boxes = torch.tensor([[10.0, 10, 50, 40], [100, 100, 200, 200], [110, 110, 120, 120], [300, 0, 340, 40]])
    target = Objects(ONE.boxes, ONE.labels, ignored=torch.tensor([[100.0, 100, 200, 200], [0, 0, 60, 60]]))
    assert sampling.label(boxes, target, 0.5, (0, 0.5)).labels.tolist() == [2, -1, -1, 0]


@pytest.mark.parametrize(("factor", "chosen"), [(1, "mps"), (float("nan"), "cpu"), (1.5, "cpu")])
def test_mps_is_chosen_only_if_a_trial_step_agrees_with_the_cpu(monkeypatch, factor, chosen):
    trial = hardware._trial_step
    monkeypatch.setattr(hardware, "_trial_step", lambda on, how: trial("cpu", how) * (factor if on == "mps" else 1))
    monkeypatch.setattr(hardware, "agrees_with_cpu", hardware.agrees_with_cpu.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert hardware.choose_device("auto").type == chosen


@pytest.mark.parametrize(
    ("features", "chosen"),
    [
        pytest.param(["avx512_bf16", "sse4a"], torch.bfloat16, id="Zen 4"),
        pytest.param(["sse4a"], torch.float32, id="Zen 3"),
        pytest.param(["avx512_bf16", "amx_bf16"], torch.bfloat16, id="Xeon with AMX"),
        pytest.param(["avx512_bf16"], torch.float32, id="Xeon without AMX"),
        pytest.param(["neon", "bf16"], torch.float32, id="Arm"),
    ],
)
def test_bf16_is_chosen_only_where_it_is_quicker(monkeypatch, features, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    assert hardware.choose_precision("auto", torch.device("cpu")) == chosen

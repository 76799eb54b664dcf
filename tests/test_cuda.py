"""Whole jobs on a GPU, with the CPU's results as the answers."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, roi_pool

import frcnn
from frcnn import hardware
from frcnn.model.records import Features
from frcnn.ops.pooling import roi_max_pool

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
GPU = "cuda"


def assert_alike(got, expected):
    """The same objects. 16 bits can tip the choice between two boxes of one object, so not to the pixel."""
    assert sorted(got.names) == sorted(expected.names)
    overlaps = box_iou(torch.tensor(got.boxes), torch.tensor(expected.boxes))
    assert (overlaps * torch.tensor(got.labels[:, None] == expected.labels)).amax(1).min() > 0.7


def test_a_step_has_the_cpus_gradients():
    assert hardware.agrees_with_cpu(GPU)


def test_max_pooling_has_the_cpus_bins_for_rois_of_every_size():
    torch.manual_seed(0)
    level, boxes = torch.randn(1, 8, 100, 100), torch.tensor([[0.0, 0, last, last] for last in range(100)])
    features, first = Features([level.to(GPU)], [1], (100, 100)), torch.zeros(100, dtype=torch.long, device=GPU)
    pooled = roi_max_pool(features.table, features.grids(first, first), boxes.to(GPU), 7)
    assert torch.equal(pooled.permute(0, 3, 1, 2).cpu(), roi_pool(level, [boxes], 7))


@pytest.mark.parametrize("precision", hardware.PRECISIONS)
def test_an_interrupted_run_learns_a_model_that_works_on_a_cpu(shapes, tiny, precision, before_step):
    before_step(100, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        frcnn.train(shapes, "run", epochs=16, **tiny | {"device": GPU, "precision": precision})
    assert frcnn.train(resume="run").model.device.type == GPU
    assert frcnn.evaluate(frcnn.load("run", "cpu", "fp32"), shapes, "test").summary["AP50"] > 0.9


def test_alternating_training_learns(shapes, tiny):
    detector = frcnn.train(shapes, epochs=40, schedule="alternating", **tiny | {"device": GPU, "precision": "auto"})
    assert frcnn.evaluate(detector, shapes, "test").summary["AP50"] > 0.7


@pytest.mark.parametrize("precision", hardware.PRECISIONS)
def test_predictions_are_the_cpus_alone_in_batches_and_in_tiles(trained, shapes, precision):
    cpu, gpu = frcnn.load(trained, "cpu", "fp32"), frcnn.load(trained, GPU, precision)
    images = sorted((shapes / "test").glob("*.png"))
    for image, batched in zip(images, gpu.predict_many(images), strict=True):
        assert_alike(gpu.predict(image), expected := cpu.predict(image))
        assert_alike(batched, expected)
    for options in {"tile": 128}, {"only": ["red"], "agnostic": True}:
        assert_alike(gpu.predict(images[0], **options), cpu.predict(images[0], **options))
    np.testing.assert_allclose(gpu.propose(images[0]).scores[0], cpu.propose(images[0]).scores[0], atol=0.02)


def test_the_explain_page_is_the_same_each_time(trained, shapes):
    detector = frcnn.load(trained, GPU)
    for page in "first.html", "second.html":
        frcnn.explain(detector, shapes / "test" / "40.png", page, shapes)
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()

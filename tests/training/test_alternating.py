import signal

import pytest
import torch
from safetensors.torch import load_file

import frcnn
from frcnn.training.learner import Learner

TARGET = frcnn.Objects(torch.tensor([[10.0, 10, 50, 40]]), torch.tensor([0]))
PARTS = "trunk", "pyramid", "rpn", "head"


def weights(model):
    return {part: torch.cat([w.detach().flatten() for w in getattr(model, part).parameters()]) for part in PARTS}


def changed(before, after):
    return {part for part in PARTS if not torch.equal(before[part], after[part])}


@pytest.fixture
def learner(tiny):
    return Learner(frcnn.build("fast", backbone=tiny["backbone"], config=tiny["config"]), schedule="alternating")


def step(learner, number, images=None):
    return learner.step([(images or [torch.rand(3, 96, 96)], [TARGET])], number, number / 24)


def test_each_step_trains_its_own_parts_and_leaves_the_rest_to_the_bit(learner):
    expected = [(8, {"trunk", "pyramid", "rpn"}), (12, {"trunk", "pyramid", "head"}), (20, {"rpn"}), (24, {"head"})]
    first = 0
    for end, parts in expected:
        before = weights(learner.result)
        losses = sum(step(learner, number) for number in range(first, end))
        assert changed(before, weights(learner.result)) == parts
        assert (losses > 0).tolist() == ["rpn" in parts] * 2 + ["head" in parts] * 2
        first = end


def test_step_two_starts_from_the_pretrained_trunk_with_step_ones_proposals(learner, monkeypatch):
    pretrained = weights(learner.model)
    for number in range(8):
        step(learner, number)
    images, model, seen = [torch.rand(3, 96, 96)], learner.result, []
    batch = model.with_features(images)
    (expected,) = model.rpn.propose(batch.features, batch.sizes, model.config.train_proposals)
    sample_rois = learner.model.head.sample_rois

    def watched(proposals, targets):
        seen.append((weights(learner.model), proposals[0].boxes))
        return sample_rois(proposals, targets)

    monkeypatch.setattr(learner.model.head, "sample_rois", watched)
    for number in 8, 9, 10:
        step(learner, number, images)
    assert changed(pretrained, seen[0][0]) == {"rpn"}
    assert all(torch.equal(boxes, expected.boxes) for _, boxes in seen)


def test_an_alternating_run_learns(shapes, tiny):
    detector = frcnn.train(shapes, epochs=24, schedule="alternating", **tiny)
    assert frcnn.evaluate(detector, shapes, "test").summary["AP50"] > 0.85


def test_it_resumes_in_each_of_the_four_steps_to_the_same_bits(shapes, tiny, before_step):
    frcnn.train(shapes, "alone", steps=24, schedule="alternating", **tiny)
    for step in 3, 7, 9, 15, 21:
        before_step(step, lambda: signal.raise_signal(signal.SIGINT))
    for options in [{"data": shapes, "out": "run", "steps": 24, "schedule": "alternating", **tiny}] + [
        {"resume": "run"}
    ] * 4:
        with pytest.raises(KeyboardInterrupt):
            frcnn.train(**options)
    frcnn.train(resume="run")
    torch.testing.assert_close(load_file("run/model.safetensors"), load_file("alone/model.safetensors"), atol=0, rtol=0)

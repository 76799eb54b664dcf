"""The classic VGG16 network, stage by stage, against examples worked by hand."""

import math

import pytest
import timm
import torch

import frcnn
from frcnn import Objects
from frcnn.model.anchors import anchors_for
from frcnn.model.head import Head
from frcnn.model.inputs import make_batch
from frcnn.model.layers import Conv, convolve_and_pool
from frcnn.model.records import Features, Proposals, Sampled
from frcnn.model.rpn import RPN
from frcnn.model.sampling import label
from frcnn.presets import VGG16
from frcnn.training.learner import Learner
from frcnn.training.schedule import rate_share

SLIM = VGG16.changed({"head_widths": (8,), "dropout": 0})


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return frcnn.build("vgg16", ["cat", "dog"], pretrained=False)


def objects(*rows):
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 5)
    return Objects(table[:, :4], table[:, 4].long())


def blank_features(height=40, width=60):
    return Features([torch.zeros(1, 4, height, width)], [16], (16 * height, 16 * width))


def answering(module, *outputs):
    """The module, with its network's outputs replaced by known ones."""
    module.register_forward_hook(lambda *_: outputs)
    return module


@pytest.mark.parametrize(("given", "expected"), [((375, 500), (600, 800)), ((500, 250), (1000, 500))])
def test_input_has_short_side_600_and_long_side_at_most_1000(given, expected):
    batch = make_batch([torch.full((3, *given), 255, dtype=torch.uint8)], VGG16, torch.device("cpu"))
    assert batch.pixels.shape == (1, 3, *expected)
    assert batch.pixels[0, :, 9, 9].tolist() == pytest.approx([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225], 1e-5)
    assert (VGG16.batch_size, VGG16.flip) == (1, True)


def test_trunk_has_13_convolutions_4_poolings_stride_16_and_two_frozen_blocks(model):
    convs = [layer for layer in model.trunk.modules() if isinstance(layer, Conv)]
    assert [conv.relu for conv in convs] == [True] * 13
    assert [conv.weight.requires_grad for conv in convs] == [False] * 4 + [True] * 9
    assert sum(node.target is convolve_and_pool for node in model.trunk.body.graph.nodes) == 4
    assert model.trunk(torch.zeros(1, 3, 64, 96))[0].shape == (1, 512, 4, 6)


def test_rpn_has_256_channels_and_a_softmax_over_two_scores(model):
    shapes = [tuple(weight.shape) for weight in model.rpn.parameters() if weight.ndim > 1]
    assert shapes == [(256, 512, 3, 3), (18, 256, 1, 1), (36, 256, 1, 1)]
    rpn = RPN(4, VGG16)
    rpn.scores.bias.data[2:4] = torch.tensor([1.0, 4]).log()
    assert rpn(torch.zeros(1, 4, 1, 1))[0].sigmoid()[0, :3].tolist() == pytest.approx([0.5, 0.8, 0.5])


def test_nine_anchors_are_centred_on_each_cell():
    (anchors,) = anchors_for(blank_features(), VGG16)
    assert len(anchors) == 21_600
    cell = anchors.view(40, 60, 9, 4)[2, 5]
    torch.testing.assert_close((cell[:, :2] + cell[:, 2:]) / 2, torch.tensor([[88.0, 40]] * 9))
    assert (cell[:, 2:] - cell[:, :2]).round().tolist() == [
        *([181, 91], [362, 181], [724, 362]),
        *([128, 128], [256, 256], [512, 512]),
        *([91, 181], [181, 362], [362, 724]),
    ]


def test_anchor_labels_follow_overlap_and_each_object_keeps_its_best():
    heights = [90, 70, 69, 30, 29]  # over a 100×100 object, so IoU is height ÷ 100
    anchors = torch.tensor([*([0.0, 0, 100, height] for height in heights), [200, 0, 300, 20], [200, 0, 300, 10]])
    target = objects([0, 0, 100, 100, 0], [200, 0, 300, 100, 0], [900, 900, 950, 950, 0])  # the last overlaps none
    assert label(anchors, target, 0.7, (0, 0.3), keep_best=True).labels.tolist() == [1, 1, -1, -1, 0, 1, 0]


@pytest.mark.parametrize(("count", "positives"), [(1, range(1, 20)), (60, [128])])
def test_256_anchors_are_sampled_inside_the_image_and_at_most_half_positive(count, positives):
    target = objects(
        *([8 + 80 * (n % 10), 8 + 80 * (n // 10), 136 + 80 * (n % 10), 136 + 80 * (n // 10), 0] for n in range(count))
    )
    sampled = RPN(4, VGG16).sample_anchors(blank_features(), [(640, 960)], [target])
    assert (sampled.labels >= 0).sum() == len(sampled.places.unique()) == 256
    assert (sampled.labels > 0).sum().item() in positives
    assert (sampled.boxes >= 0).all() and (sampled.boxes[:, 2:] <= torch.tensor([960, 640])).all()


def test_all_the_smallest_anchors_that_hold_a_small_object_tie_for_best():
    (anchors,) = anchors_for(blank_features(), VGG16)
    target = objects([401, 301, 451, 351, 0])
    holds = (anchors[:, :2] <= target.boxes[0, :2]).all(1) & (anchors[:, 2:] >= target.boxes[0, 2:]).all(1)
    smallest = torch.arange(len(anchors)) % 3 == 0
    assert torch.equal(label(anchors, target, 0.7, (0, 0.3), keep_best=True).labels == 1, holds & smallest)


def test_an_image_smaller_than_every_anchor_still_has_a_positive():
    sampled = RPN(4, VGG16).sample_anchors(blank_features(4, 4), [(64, 64)], [objects([5, 5, 60, 60, 0])])
    assert (sampled.labels > 0).any()


def test_proposals_are_moved_clipped_filtered_and_thinned():
    logits, deltas = torch.full((1, 40, 60, 9), -20.0), torch.zeros(1, 40, 60, 9, 4)
    square = 3  # the 128×128 anchor
    logits[0, 20, 20, square], deltas[0, 20, 20, square, 2] = 5, math.log(15 / 128)  # 15 px wide: dropped
    logits[0, 10, 10, square], deltas[0, 10, 10, square] = 4, torch.tensor([0.25, 0, 0, math.log(2)])
    logits[0, 0, 0, square] = 3  # clipped
    logits[0, 30, 30:33, square] = torch.tensor([2, 1.5, 1])  # IoU with the first: 0.78 and 0.6
    rpn = answering(RPN(4, VGG16), logits.flatten(1), deltas.flatten(1, 3))
    (proposals,) = rpn.propose(blank_features(), [(640, 960)], VGG16.test_proposals)
    expected = [[136, 40, 264, 296], [0, 0, 72, 72], [424, 424, 552, 552], [456, 424, 584, 552]]
    assert proposals.boxes[:4].round().tolist() == expected
    assert len(proposals.boxes) == 300
    assert (VGG16.train_proposals, VGG16.test_proposals) == ((12_000, 2000), (6000, 300))


@pytest.mark.parametrize(
    ("heights", "expected"), [([50, 49, 10, 9], {100: 2, 50: 2, 49: 0, 10: 0}), ([9], {100: 2, 9: 0})]
)
def test_rois_include_the_object_and_background_starts_at_a_tenth_if_there_is_any(heights, expected):
    boxes = torch.tensor([[0.0, 0, 100, height] for height in heights])
    rois = Head(4, 2, SLIM).sample_rois([Proposals(boxes, boxes[:, 0])], [objects([0, 0, 100, 100, 1])])
    assert {
        box[3]: kind for box, kind in zip(rois.boxes.tolist(), rois.labels.tolist(), strict=True) if kind >= 0
    } == expected


def test_256_rois_are_sampled_and_at_most_a_quarter_are_foreground():
    boxes = torch.tensor([[0.0, 0, 100, 80], [0, 0, 100, 20]]).repeat(500, 1)
    rois = Head(4, 2, SLIM).sample_rois([Proposals(boxes, boxes[:, 0])], [objects([0, 0, 100, 100, 0])])
    assert rois.labels.bincount().tolist() == [192, 64]


def test_an_object_with_few_rois_is_not_crowded_out_by_one_with_many():
    torch.manual_seed(0)
    boxes = torch.tensor([[0.0, 0, 100, 80]]).repeat(2000, 1)
    target = objects([0, 0, 100, 100, 0], [300, 300, 340, 340, 1])
    for _ in range(5):
        assert (Head(4, 2, SLIM).sample_rois([Proposals(boxes, boxes[:, 0])], [target]).labels == 2).sum() == 1


def test_head_max_pools_to_7_by_7_and_has_a_box_for_each_class(model):
    level = torch.arange(14.0 * 14).view(1, 1, 14, 14).expand(1, 512, 14, 14)
    roi = Features([level], [16], (224, 224)), [torch.tensor([[0.0, 0, 208, 208]])]
    assert torch.equal(model.head.pool(*roi)[0, :, :, 0], level[0, 0, 1::2, 1::2])
    assert [tuple(layer.weight.shape) for layer in model.head.hidden] == [(4096, 25088), (4096, 4096)]
    assert [tuple(output.shape) for output in model.head(*roi)] == [(1, 3), (1, 3, 4)]
    assert VGG16.dropout == 0.5 and not torch.equal(model.head(*roi)[0], model.head(*roi)[0])


def test_fc6_and_fc7_come_from_the_classifier(monkeypatch):
    torch.manual_seed(0)
    classifier, level = timm.create_model("vgg16").eval(), torch.rand(1, 512, 7, 7)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: classifier)
    head = frcnn.build("vgg16", ["cat"]).head
    pooled = head.pool(Features([level], [16], (112, 112)), [torch.tensor([[0.0, 0, 96, 96]])])
    expected = classifier.pre_logits(level).flatten(1)
    torch.testing.assert_close(head.hidden[1](head.hidden[0](pooled.flatten(1))), expected, atol=1e-3, rtol=1e-3)


def test_the_four_losses():
    """A positive, whose object lies 0.2 of a width to the right and 0.05 of a height lower; a negative; filler."""
    boxes, zeros = torch.tensor([[0.0, 0, 100, 100]] * 3), torch.zeros(3, dtype=torch.long)
    sampled = Sampled(zeros, zeros, boxes, torch.tensor([2, 0, -1]), boxes + torch.tensor([20, 5, 20, 5]), [3])
    rpn = RPN(4, VGG16)
    rpn.scores.bias.data[1] = math.log(4)  # an object with probability 0.8
    expected = [-(math.log(0.8) + math.log(0.2)) / 2, ((0.2 - 1 / 18) + 4.5 * 0.05**2) / 2]
    assert [loss.item() for loss in rpn.losses(blank_features(), sampled)] == pytest.approx(expected)

    deltas = torch.zeros(3, 3, 4).index_fill(1, torch.tensor([0, 1]), 9)  # other classes' boxes do not count
    head = answering(Head(4, 2, SLIM), torch.tensor([[0.5, 0.4, 0.1]] * 3).log(), deltas)
    expected = [-(math.log(0.1) + math.log(0.5)) / 2, ((2 - 0.5) + 0.5 * 0.5**2) / 2]
    assert [loss.item() for loss in head.losses(blank_features(), sampled)] == pytest.approx(expected)


def test_the_heads_losses_send_no_gradient_through_the_proposals():
    model = frcnn.build("vgg16", ["cat"], pretrained=False, config={"short_side": 96, "head_widths": [8]})
    losses = model.losses([torch.rand(3, 96, 96)], [objects([10, 10, 80, 80, 0])])
    (losses.head_class + losses.head_box).backward()
    assert all(weight.grad is None for weight in model.rpn.parameters())
    assert model.trunk.convs[-1].weight.grad.any()


def test_optimiser_and_new_layers(model):
    (optimizer,) = Learner(model).optimizer.parts
    assert isinstance(optimizer, torch.optim.SGD)
    assert {(g["peak"], g["momentum"], g["weight_decay"]) for g in optimizer.param_groups} == {
        (0.001, 0.9, 0.0005),
        (0.001, 0.9, 0),  # biases
    }
    assert [rate_share(VGG16, step / 70_000) for step in (0, 49_999, 50_001)] == [1, 1, 0.1]
    new = model.rpn.convs[0], model.rpn.scores, model.rpn.deltas, model.head.scores, model.head.deltas
    assert [layer.weight.std().item() for layer in new] == pytest.approx([0.01] * 4 + [0.001], rel=0.05)
    assert not any(layer.bias.any() for layer in new)


def test_the_papers_biases_learn_twice_as_fast():
    model = frcnn.build("vgg16-paper", pretrained=False, config={"head_widths": [8]})
    rates = {(weight.ndim, g["peak"]) for g in Learner(model).optimizer.parts[0].param_groups for weight in g["params"]}
    assert rates == {(1, 0.002), (2, 0.001), (4, 0.001)}
    assert model.rpn.convs[0].weight.shape == (512, 512, 3, 3)


def detected(head, rois):
    (verdicts,) = head.judge(blank_features(), [Proposals(rois, rois[:, 0])], [(640, 960)])
    return head.select(verdicts, VGG16.min_score)


def test_detections_score_above_5_percent_and_are_thinned_for_each_class():
    rois = torch.tensor([[0.0, 0, 100, 100], [0, 0, 100, 31], [0, 71, 100, 100]])  # IoU with the first: 0.31, 0.29
    scores = torch.tensor([[0.06, 0.9, 0.04], [0.1, 0.7, 0.2], [0.4, 0.59, 0.01]])
    deltas = torch.zeros(3, 3, 4)
    deltas[1, 2] = torch.tensor([1, 0, 0, 5 * math.log(1 / 31)])
    head = answering(Head(4, 2, SLIM), scores.log(), deltas)
    found = detected(head, rois)
    assert found.boxes.round().tolist() == [[0, 0, 100, 100], [0, 71, 100, 100], [10, 15, 110, 16]]
    assert found.labels.tolist() == [0, 0, 1]
    assert found.scores.tolist() == pytest.approx([0.9, 0.59, 0.2])


def test_the_best_100_detections_are_kept():
    rois = torch.arange(150.0)[:, None] * torch.tensor([6, 0, 6, 0]) + torch.tensor([0, 0, 5, 5])
    head = answering(Head(4, 1, SLIM), torch.arange(150.0)[:, None] * torch.tensor([0, 0.01]), torch.zeros(150, 2, 4))
    found = detected(head, rois)
    assert torch.equal(found.boxes, rois[50:].flip(0))

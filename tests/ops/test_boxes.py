import math

import pytest
import torch
import torchvision

from frcnn.ops.boxes import clip, decode, encode, generalized_iou, iou
from frcnn.ops.nms import nms, soft_nms


def random_boxes(count):
    corners = torch.rand(count, 2) * 200 - 20
    return torch.cat([corners, corners + 5 + torch.rand(count, 2) * 80], 1)


def test_overlaps_match_torchvision():
    torch.manual_seed(0)
    a, b = random_boxes(30), random_boxes(40)
    torch.testing.assert_close(iou(a[:, None], b), torchvision.ops.box_iou(a, b))
    torch.testing.assert_close(generalized_iou(a[:, None], b), torchvision.ops.generalized_box_iou(a, b))


def test_deltas_of_a_worked_example():
    reference, box = torch.tensor([0.0, 0, 100, 50]), torch.tensor([20.0, 10, 220, 35])
    expected = [10 * 70 / 100, 10 * -2.5 / 50, 5 * math.log(2), 5 * math.log(0.5)]
    assert encode(box, reference, (10, 5)).tolist() == pytest.approx(expected)


def test_decode_undoes_encode_and_stays_finite():
    torch.manual_seed(0)
    boxes, references = random_boxes(500), random_boxes(500)
    torch.testing.assert_close(decode(encode(boxes, references), references), boxes, atol=1e-3, rtol=0)
    assert decode(torch.full((500, 4), 1e4), references).isfinite().all()


def test_clip_takes_height_then_width():
    assert clip(torch.tensor([[-5.0, -1, 90, 90]]), (30, 60)).tolist() == [[0, 0, 60, 30]]


@pytest.mark.parametrize("count", [0, 1, 300, 4000])
@pytest.mark.parametrize("limit", [1, 100, 400, 10_000])
def test_nms_that_stops_early_gives_the_start_of_the_full_result(count, limit):
    torch.manual_seed(count)
    boxes, scores, groups = random_boxes(count).round(), torch.randperm(count).float(), torch.randint(3, (count,))
    expected = torchvision.ops.batched_nms(boxes + 20, scores, groups, 0.45)[:limit]
    assert nms(boxes, scores, groups, 0.45, limit).tolist() == expected.tolist()


def test_soft_nms_on_a_worked_example():
    """Beside the best box: one with an IoU of 0.8, one with 0.5, the same in another group, and one far off."""
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 5], [0, 0, 10, 5], [50, 50, 60, 60]])
    scores, groups = torch.tensor([0.9, 0.85, 0.8, 0.7, 0.6]), torch.tensor([0, 0, 0, 1, 0])
    places, lowered = soft_nms(boxes, scores, groups, 0.5, limit=10)
    assert places.tolist() == [0, 3, 4, 2]
    assert lowered.tolist() == pytest.approx([0.9, 0.7, 0.6, 0.8 * math.exp(-0.25 / 0.5)])
    assert soft_nms(boxes, scores, groups, 0.5, limit=3)[0].tolist() == [0, 3, 4]


@pytest.mark.parametrize("count", [0, 1, 700])
def test_soft_nms_gives_what_a_plain_loop_does(count):
    torch.manual_seed(count)
    boxes, scores, groups = random_boxes(count) + 20, torch.rand(count), torch.randint(3, (count,))
    kept, expected = torchvision.ops.batched_nms(boxes, scores, groups, 0.7), {}
    for rank, place in enumerate(kept.tolist()):
        rivals = kept[:rank][groups[kept[:rank]] == groups[place]]
        overlap = max(torchvision.ops.box_iou(boxes[place, None], boxes[rivals])[0].tolist(), default=0)
        expected[place] = scores[place].item() * math.exp(-(overlap**2) / 0.3)
    places, lowered = soft_nms(boxes, scores, groups, 0.3, limit=1000)
    assert dict(zip(places.tolist(), lowered.tolist(), strict=True)) == pytest.approx(expected, rel=1e-4)
    assert lowered.tolist() == sorted(lowered.tolist(), reverse=True)

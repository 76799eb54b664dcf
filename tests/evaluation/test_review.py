from pathlib import Path

import numpy as np
import pytest
import torch

import frcnn
from frcnn import Objects
from frcnn.data import Sample, read_dataset
from frcnn.evaluation.evidence import gather, proposal_recall
from frcnn.evaluation.review import NONE, outcome
from frcnn.model.records import Proposals, Stages, Verdicts

BOX, NEAR, OFF, FAR = [0, 0, 100, 100], [0, 0, 100, 75], [0, 0, 100, 35], [500, 500, 600, 600]  # IoU 1, 0.75, 0.35, 0


def sample(boxes, labels, scores=None, difficult=()):
    flags = np.isin(np.arange(len(labels)), difficult)
    scores = None if scores is None else np.array(scores)
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Sample(Path("a.jpg"), 600, 600, boxes, np.array(labels, int), flags, flags & False, scores=scores)


def stages(anchor, rois):
    """Each RoI is (proposal, refined box, the two classes' scores). The network saw the image at twice its size."""
    proposals, refined, scores = (torch.tensor([roi[i] for roi in rois]).float() for i in range(3))
    regions = Proposals(2 * proposals.view(-1, 4), torch.ones(len(rois)))
    verdicts = Verdicts(2 * refined.view(-1, 1, 4).expand(-1, 2, -1), scores.view(-1, 2))
    return Stages((2, 2), [2.0 * torch.tensor([anchor])], regions, regions, verdicts, Objects(None, None))


@pytest.mark.parametrize(
    ("anchor", "rois", "found", "reason"),
    [
        ([0, 0, 20, 20], [(FAR, FAR, [0.1, 0])], [], "no anchor fits"),
        (NEAR, [(FAR, FAR, [0.1, 0])], [], "not proposed"),
        (NEAR, [], [], "not proposed"),
        (NEAR, [(NEAR, BOX, [0.1, 0.8])], [(BOX, 1, 0.8)], "wrong class"),
        (NEAR, [(NEAR, OFF, [0.9, 0])], [(OFF, 0, 0.9)], "loose box"),
        (NEAR, [(NEAR, BOX, [0.2, 0]), (OFF, OFF, [0.9, 0])], [(OFF, 0, 0.9)], "loose box"),
        (NEAR, [(NEAR, BOX, [0.4, 0.3])], [(BOX, 0, 0.4), (BOX, 1, 0.3)], "low score"),
        (NEAR, [(NEAR, BOX, [0.7, 0])], [], "suppressed"),
        (NEAR, [(NEAR, BOX, [0.7, 0])], [(BOX, 0, 0.7)], None),
    ],
)
def test_why_an_object_was_missed(anchor, rois, found, reason):
    truth = sample([BOX], [0])
    detections = sample(*([row[i] for row in found] for i in range(3)))
    evidence = gather(stages(anchor, rois), truth.boxes, truth.labels)
    assert outcome(truth, detections, evidence, 0.5).missed.get(0) == reason


def test_a_class_that_the_model_lacks_is_its_own_reason():
    evidence = gather(stages(BOX, [(BOX, BOX, [0.1, 0.1])]), np.array([BOX], float), np.array([-1]))
    assert outcome(sample([BOX], [2]), sample([], [], []), evidence, 0.5).missed == {0: "unknown class"}


def test_confusion_counts_each_object_and_each_false_alarm_once():
    truth = sample([BOX, FAR, [200, 0, 300, 99], [0, 200, 99, 300]], [0, 0, 1, 1], difficult=[3])
    boxes = [BOX, NEAR, FAR, [0, 200, 99, 300], [200, 0, 300, 99]]
    found = sample(boxes, [0, 0, 1, 1, 1], [0.9, 0.8, 0.7, 0.6, 0.1])
    assert sorted(outcome(truth, found, None, 0.5).pairs) == [(NONE, 0), (0, 0), (0, 1), (1, NONE)]


def test_recall_by_count_and_iou():
    rois = [(box, box, [0, 0]) for box in (OFF, NEAR, BOX)]
    evidence = gather(stages(BOX, rois), np.array([BOX, FAR], float), np.array([0, 0]))
    recall = proposal_recall(evidence.ranks, [1, 2, 3])
    assert [list(row.values()) for row in recall.values()] == [[0] * 5, [0.5, 0.5, 0.5, 0, 0], [0.5] * 5]


def test_evals_totals_agree_with_the_detectors_own_results(trained, shapes):
    from torchvision.ops import box_iou

    detector, ious = frcnn.load(trained, "cpu", "fp32"), []
    for labels in read_dataset(shapes).splits["test"]:
        proposals = detector.propose(labels.image, count=10)
        assert proposals.names == ["object"] * 10 and (np.diff(proposals.scores) <= 0).all()
        ious += box_iou(torch.tensor(labels.boxes), torch.tensor(proposals.boxes)).amax(1).tolist()
    detector.model.config = detector.model.config.changed({"threshold": 1})
    scores = frcnn.evaluate(detector, shapes, "test")
    assert scores.proposal_recall[10] == {iou: np.mean(np.array(ious) >= iou) for iou in (0.5, 0.6, 0.7, 0.8, 0.9)}
    assert scores.missed["low score"] == sum(scores.missed.values()) == 16
    assert "16  low score      predict with a lower" in str(scores)

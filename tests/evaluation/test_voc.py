import numpy as np
import pytest

from frcnn.evaluation import best_threshold, score
from frcnn.evaluation.voc import score_voc

A, B, C, NOWHERE = ([x, 0, x + 9, 9] for x in (0, 20, 40, 60))


@pytest.mark.parametrize(
    ("iou", "voc07", "voc12"),
    [(0.1, 0.3333333333, 0.3371980676), (0.3, 0.2683982683, 0.2456866804), (0.5, 0.0303030303, 0.0222222222)],
)
def test_published_answers(shared, sample, iou, voc07, voc12):
    def read(folder):
        for file in sorted((shared / "known-answers/voc" / folder).glob("*.txt")):
            rows = np.array([line.split()[1:] for line in file.read_text().splitlines() if line.strip()], float)
            yield sample(np.hstack([rows[:, -4:-2], rows[:, -4:-2] + rows[:, -2:]]), scores=rows[:, 0])

    truth, found = list(read("ground-truth")), list(read("detections"))
    assert score_voc(truth, found, ["object"], "voc07", iou).headline == pytest.approx(voc07, abs=1e-9)
    assert score_voc(truth, found, ["object"], "voc12", iou).headline == pytest.approx(voc12, abs=1e-9)


def one_at_a_time(truth, found, label):
    """The protocol as a loop: (recall, precision) after each detection of one class."""

    def iou(a, b):
        def area(x1, y1, x2, y2):
            return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared / (area(*a) + area(*b) - shared)

    objects = sum(int(((s.labels == label) & ~s.ignored).sum()) for s in truth)
    ranked = sorted((-s.scores[j], i, j) for i, s in enumerate(found) for j in np.flatnonzero(s.labels == label))
    taken, curve = set(), []
    for _, i, j in ranked:
        overlaps = {k: iou(found[i].boxes[j], truth[i].boxes[k]) for k in np.flatnonzero(truth[i].labels == label)}
        best = max(overlaps, key=overlaps.get, default=None)
        if overlaps.get(best, 0) >= 0.5:
            if truth[i].ignored[best]:
                continue
            taken.add((i, best))
        curve.append((len(taken) / objects, len(taken) / (len(curve) + 1)))
    return objects, curve


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_a_plain_loop(scene, seed):
    truth, found = scene(seed, difficult=0.15)
    for metric in ("voc07", "voc12"):
        aps = []
        for label in range(3):
            n, curve = one_at_a_time(truth, found, label)
            steps = [i * 0.1 for i in range(11)] if metric == "voc07" else [(i + 1) / n for i in range(n)]
            aps.append(np.mean([max((p for r, p in curve if r >= step), default=0) for step in steps]))
        scores = score(truth, found, ["a", "b", "c", "absent"], metric)
        assert [row["AP"] for row in scores.per_class.values()] == pytest.approx([*aps, None])
        assert scores.headline == pytest.approx(np.mean(aps))


def test_worked_example(sample):
    """Hit, duplicate, hit, with one object missed: precision is 1 up to recall 1/3, then 2/3 up to recall 2/3."""
    truth, found = [sample([A, B, C])], [sample([A, A, B], scores=[0.9, 0.8, 0.7])]
    assert score(truth, found, ["a"], "voc07").headline == pytest.approx((4 * 1 + 3 * 2 / 3) / 11)
    assert score(truth, found, ["a"], "voc12").headline == pytest.approx((1 + 2 / 3) / 3)


def test_exactly_half_of_the_pixels_is_a_match(sample):
    assert score([sample([A])], [sample([[0, 0, 9, 4]])], ["a"], "voc12").headline == 1
    assert score([sample([A])], [sample([[0, 0, 9, 3.9]])], ["a"], "voc12").headline == 0


@pytest.mark.parametrize(
    ("boxes", "scores", "threshold"),
    [
        ([A, B, NOWHERE], [0.9, 0.7, 0.3], 0.5),
        ([A, NOWHERE, B, NOWHERE], [0.9, 0.8, 0.4, 0.2], 0.3),  # F1 is 2/3, 1/2, 4/5, 2/3
        ([A, B, NOWHERE, NOWHERE, NOWHERE], [0.9, 0.5, 0.5, 0.5, 0.5], 0.7),  # B comes only with three mistakes
        ([A, B], [0.9, 0.8], 0.4),
        ([NOWHERE], [0.9], None),
        ([], [], None),
    ],
)
def test_best_threshold(sample, boxes, scores, threshold):
    assert best_threshold([sample([A, B])], [sample(boxes, scores=scores)]) == pytest.approx(threshold)

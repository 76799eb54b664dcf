import json
import subprocess
import sys

import pytest

from frcnn.errors import FrcnnError
from frcnn.evaluation import score

A, B = [0, 0, 50, 50], [100, 100, 150, 150]
every_metric = pytest.mark.parametrize("metric", ["coco", "voc07", "voc12"])


@every_metric
def test_no_detections_score_zero(sample, metric, capfd):
    scores = score([sample([A]), sample()], [sample(), sample()], ["a", "b"], metric)
    assert scores.headline == 0
    assert [row["AP"] for row in scores.per_class.values()] == [0, None]
    assert capfd.readouterr() == ("", "")


@every_metric
@pytest.mark.parametrize("boxes", [[], [A]])
def test_no_objects_leave_every_score_undefined(sample, metric, boxes):
    scores = score([sample()], [sample(boxes)], ["a"], metric)
    assert set(scores.summary.values()) == {None}
    assert scores.headline == 0


@every_metric
def test_as_dict_is_strict_json(sample, metric):
    scores = score([sample([A])], [sample([A])], ["a", "b"], metric)
    data = json.loads(json.dumps(scores.as_dict(), allow_nan=False))
    stages = "proposal_recall", "missed", "threshold"
    assert list(data) == ["metric", "protocol", "images", *scores.summary, "per_class", *stages]
    assert (data["metric"], data["images"]) == (metric, 1)
    assert data["AP" if metric == "coco" else "mAP"] == pytest.approx(1)


def test_table_aligns_wide_names(sample):
    scores = score([sample([A, B], [0, 1])], [sample([A])], ["红细胞", "café", "x"], "voc07")
    assert str(scores).splitlines() == [
        "VOC07 (11-point) on 1 image, in percent",
        "",
        "mAP",
        "50.0",
        "",
        "class   objects     AP",
        "红细胞        1  100.0",
        "café          1    0.0",
        "x             0      -",
    ]


def test_refusals(sample):
    with pytest.raises(FrcnnError, match="'voc': choose coco, voc07 or voc12"):
        score([sample()], [sample()], ["a"], "voc")
    with pytest.raises(FrcnnError, match="no images"):
        score([], [], ["a"], "coco")


def test_needs_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, frcnn.evaluation; assert 'torch' not in sys.modules"], check=True
    )

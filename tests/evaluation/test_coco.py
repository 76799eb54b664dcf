import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from frcnn.evaluation import score

A, B = [0, 0, 50, 50], [100, 100, 150, 150]


def pycocotools_on(truth, found, classes, caps):
    def load(samples):
        rows = []
        for image, s in enumerate(samples):
            for i, (x1, y1, x2, y2) in enumerate(s.boxes):
                row = {"id": len(rows) + 1, "image_id": image, "category_id": s.labels[i], "iscrowd": s.crowd[i]}
                area = (x2 - x1) * (y2 - y1) if s.areas is None else s.areas[i]
                rows.append(row | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": area, "score": s.scores[i]})
        coco = COCO()
        images, categories = ([{"id": i} for i in range(n)] for n in (len(samples), classes))
        coco.dataset = {"images": images, "categories": categories, "annotations": rows}
        coco.createIndex()
        return coco

    oracle = COCOeval(load(truth), load(found), "bbox")
    oracle.params.maxDets = caps
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    return oracle


def test_published_answer(shared, sample):
    labels, results = (
        json.loads((shared / "known-answers/coco" / name).read_bytes())
        for name in ("ground-truth.json", "detections.json")
    )
    ids = [category["id"] for category in labels["categories"]]

    def samples(rows, **fields):
        for image in sorted(image["id"] for image in labels["images"]):
            own = [row for row in rows if row["image_id"] == image]
            boxes = [[x, y, x + w, y + h] for x, y, w, h in (row["bbox"] for row in own)]
            columns = {field: [row[key] for row in own] for field, key in fields.items()}
            yield sample(boxes, [ids.index(row["category_id"]) for row in own], **columns)

    truth, found = samples(labels["annotations"], crowd="iscrowd", areas="area"), samples(results, scores="score")
    scores = score(list(truth), list(found), [str(i) for i in ids], "coco")
    assert scores.summary == pytest.approx(
        {"AP": 0.503647, "AP50": 0.696973, "AP75": 0.571667, "APs": 0.593252, "APm": 0.557991, "APl": 0.489363}
        | {"AR1": 0.386813, "AR10": 0.593680, "AR100": 0.595353, "ARs": 0.654764, "ARm": 0.603130, "ARl": 0.553744},
        abs=1e-6,
    )


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_pycocotools(scene, seed, capfd):
    truth, found = scene(seed)
    scores = score(truth, found, ["a", "b", "c", "absent"], "coco")
    assert capfd.readouterr() == ("", "")
    oracle = pycocotools_on(truth, found, 4, [1, 10, 100])
    assert list(scores.summary.values()) == pytest.approx([None if v < 0 else v for v in oracle.stats])
    for k, name in enumerate("abc"):
        precision = oracle.eval["precision"][:, :, k, 0, -1]
        objects = sum(((s.labels == k) & ~s.crowd).sum() for s in truth)
        expected = {"objects": objects, "AP": precision.mean(), "AP50": precision[0].mean()}
        assert scores.per_class[name] == pytest.approx(expected)
    assert scores.per_class["absent"] == {"objects": 0, "AP": None, "AP50": None}


@pytest.mark.parametrize("cap", [5, 50, 300])
def test_other_caps_agree_with_pycocotools(scene, cap):
    truth, found = scene(1, images=6, detections=400, classes=1)
    scores = score(truth, found, ["a"], "coco", cap)
    curves = pycocotools_on(truth, found, 1, [1, min(10, cap), min(100, cap), cap]).eval
    assert scores.headline == pytest.approx(curves["precision"][..., 0, -1].mean())
    assert scores.summary["AR100"] == pytest.approx(curves["recall"][..., 0, 2].mean())
    assert scores.protocol == f"COCO (up to {cap} detections)"


def test_a_higher_cap_lets_a_dense_image_score_in_full(sample):
    row = [sample(np.array(A) + 60 * np.arange(200)[:, None])]
    assert score(row, row, ["a"], "coco").headline == pytest.approx(51 / 101)
    assert score(row, row, ["a"], "coco", 200).headline == pytest.approx(1)


@pytest.mark.parametrize(
    ("on_it", "flag", "ap"),
    [
        ([], "difficult", 1),
        ([B], "difficult", 1),
        ([B, B], "difficult", 0.5),
        ([[110, 110, 120, 120]], "difficult", 0.5),
        ([B, B, [110, 110, 120, 120]], "crowd", 1),
    ],
)
def test_a_difficult_object_excuses_one_detection_and_a_crowd_all_inside_it(sample, on_it, flag, ap):
    scores = score([sample([A, B], **{flag: [False, True]})], [sample([*on_it, A])], ["a"], "coco")
    assert scores.per_class["a"] == pytest.approx({"objects": 1, "AP": ap, "AP50": ap})

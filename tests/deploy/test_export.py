import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import frcnn
from frcnn import FrcnnError
from frcnn.deploy import exporting, runtime
from frcnn.detections import as_pixels


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    frcnn.export(trained, path := tmp_path_factory.mktemp("export") / "model.onnx")
    return path


def awkward_images(shapes):
    photo = np.array(Image.open(shapes / "test" / "40.png"))
    crowded, tall, wide = np.tile(photo, (3, 3, 1)), np.tile(photo, (5, 1, 1)), np.tile(photo, (1, 5, 1))
    return photo, crowded, tall, wide, photo[:9, :7], photo[:1, :1], photo[:2].repeat(20, 1)


def test_the_export_gives_the_models_detections_at_any_size(exported, trained, shapes):
    source, copy = frcnn.load(trained, "cpu", "fp32"), frcnn.load(exported)
    assert (copy.classes, copy.threshold, copy.seen) == (source.classes, source.threshold, source.seen)
    for image in *awkward_images(shapes), np.zeros((90, 120, 3), np.uint8):
        for score in None, 1:
            expected, got = source.predict(image, score), copy.predict(image, score)
            np.testing.assert_allclose(got.boxes, expected.boxes, atol=0.05)
            np.testing.assert_allclose(got.scores, expected.scores, atol=0.001)
            assert got.names == expected.names
    assert copy.predict(shapes / "test" / "40.png", score=0).scores.min() < 0.05


def test_a_large_file_is_not_packed_and_gives_the_same_detections(exported, shapes, monkeypatch):
    usual = frcnn.load(exported)
    monkeypatch.setattr(runtime, "LARGE_FILE", exported.stat().st_size - 1)
    large = frcnn.load(exported)
    assert large.model.session.get_session_options().get_session_config_entry("session.disable_prepacking") == "1"
    expected, got = (detector.predict(shapes / "test" / "40.png") for detector in (usual, large))
    assert got.names == expected.names != []
    np.testing.assert_allclose(got.boxes, expected.boxes, atol=0.05)


def test_it_rounds_sizes_as_the_model_does(exported, trained, shapes):
    source, copy = frcnn.load(trained, "cpu", "fp32"), frcnn.load(exported)
    sides = [
        side for side in range(60, 400) if int(side * (96 / side)) != int(np.float32(96 / side) * np.float32(side))
    ]
    assert len(sides) > 5
    for side in sides[:12]:
        image = Image.open(shapes / "test" / "40.png").resize((side * 4 // 3, side))
        np.testing.assert_allclose(copy.predict(image).boxes, source.predict(image).boxes, atol=0.05)


def test_eval_and_predict_take_the_file(run, exported, trained, shapes):
    scores = [
        json.loads(run("eval", model, shapes, "--json", "--precision", "fp32")[1]) for model in (exported, trained)
    ]
    assert scores[0]["images"] == 6 and scores[0]["AP"] == pytest.approx(scores[1]["AP"], abs=0.003)
    assert "1 red" in run("predict", shapes / "test" / "40.png", "--model", exported)[1]
    assert (
        "gives only detections" in run("explain", shapes / "test" / "40.png", "--model", exported, "--out", "a.html")[2]
    )


def test_the_docs_example_runs_without_torch(exported, shapes):
    page = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    Path("parts.onnx").write_bytes(exported.read_bytes())
    Image.open(shapes / "test" / "40.png").save("bench.jpg")
    barred = "import sys; sys.modules.update(torch=None, frcnn=None, onnx=None)\n"
    done = subprocess.run(
        [sys.executable, "-c", barred + re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]],
        capture_output=True,
        text=True,
    )
    assert sorted(line.split()[0] for line in done.stdout.splitlines()) == ["blue", "red"], done.stderr


def test_the_file_holds_no_paths_of_the_machine_that_made_it(exported):
    assert b"site-packages" not in exported.read_bytes() and b"faster_rcnn.py" not in exported.read_bytes()


def test_int8_is_smaller_and_prints_what_it_costs(run, exported, trained, shapes, monkeypatch):
    monkeypatch.setattr(exporting, "record", lambda *_: onnx.load(exported))
    code, out, _ = run("export", trained, "--out", "small.onnx", "--int8", "--data", shapes, "--split", "test")
    after = frcnn.evaluate("small.onnx", shapes, "test").summary["AP50"]
    assert code == 0 and after > 0.9 and f"→ {100 * after:.1f}" in out.splitlines()[1]
    in_8_bits = " ".join(w.name for w in onnx.load("small.onnx").graph.initializer if w.data_type == w.INT8)
    assert all(name in in_8_bits for name in ("trunk.", "pyramid.smooth", "rpn.convs", "head.hidden"))
    assert "scores" not in in_8_bits and "deltas" not in in_8_bits
    assert Path("small.onnx").stat().st_size < 0.6 * exported.stat().st_size


def test_an_export_that_disagrees_with_its_source_is_not_written(exported, trained, monkeypatch):
    monkeypatch.setattr(exporting, "record", lambda *_: onnx.load(exported))
    detector = frcnn.load(trained, "cpu", "fp32")
    detector.model.head.deltas.bias.data += 1
    with pytest.raises(FrcnnError, match="was not written"):
        exporting.write_export(detector, Path("wrong.onnx"), None, None, int8=False)
    assert not Path("wrong.onnx").exists()


@pytest.mark.parametrize(
    "preset",
    [
        "balanced",
        "vgg16",
        *(pytest.param(p, marks=pytest.mark.slow) for p in ("fast", "resnet50-fpn-v2", "mobilenet-fpn")),
    ],
)
def test_other_networks_export(preset, shapes, small):
    torch.manual_seed(0)
    model = frcnn.build(preset, ["a", "b"], pretrained=False, config=small(preset))
    for layer in model.rpn.scores, model.head.scores:  # so that scores do not all but tie
        torch.nn.init.normal_(layer.weight, std=0.1)
    exporting.write_export(frcnn.Detector(model), Path("model.onnx"), None, None, int8=False)
    copy = frcnn.load("model.onnx").model
    images = [as_pixels(image) for image in awkward_images(shapes) if image.size > 3]  # one pixel's boxes all tie
    shares = [exporting.agreement(model.detect([image], 0)[0], copy.detect([image], 0)[0]) for image in images]
    assert min(shares) > 0.75 and np.mean(shares) > 0.93, shares  # untrained scores are close, and can swap in NMS

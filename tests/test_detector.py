import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import frcnn
from frcnn import FrcnnError


@pytest.fixture(scope="module")
def detector(trained):
    return frcnn.load(trained, "cpu", "fp32")


def test_every_kind_of_image_gives_the_same_detections(detector, shapes, tmp_path):
    path = shapes / "test" / "40.png"
    image = Image.open(path)
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    array = np.asarray(image)
    tensor = torch.tensor(array).permute(2, 0, 1)
    reversed_view = np.ascontiguousarray(array[..., ::-1])[..., ::-1]
    sources = [str(path), image, array, array / 255, reversed_view, tensor, tensor / 255, tmp_path / "sideways.png"]
    expected = detector.predict(path)
    assert set(expected.names) == {"blue", "red"}
    assert (expected.boxes.shape, expected.scores.shape, expected.labels.dtype) == (
        (len(expected), 4),
        (len(expected),),
        np.int64,
    )
    for found in detector.predict_many(iter(sources)):
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
        assert found.draw().size == image.size


def test_a_camera_may_refill_one_buffer(detector, shapes):
    photo = np.array(Image.open(shapes / "test" / "40.png"))
    buffer = np.empty_like(photo)

    def frames():
        for number in range(6):
            buffer[:] = photo if number % 2 else 125
            yield buffer

    assert [len(found) for found in detector.predict_many(frames())] == [0, len(detector.predict(photo))] * 3


def test_score_overrides_every_floor(detector, shapes):
    everything = detector.predict(shapes / "test" / "40.png", score=0)
    assert everything.scores.min() < 0.05
    nothing = detector.predict(shapes / "test" / "40.png", score=1)
    assert (nothing.boxes.shape, nothing.names, nothing.draw().size) == ((0, 4), [], (160, 120))


@pytest.mark.parametrize("size", [(1, 1), (2, 3000), (3000, 2)])
def test_extreme_shapes(detector, size):
    boxes = detector.predict(Image.new("L", size), score=0).boxes
    assert ((boxes >= 0) & (boxes <= size * 2)).all()


@pytest.mark.parametrize(
    "bad", [None, np.zeros((2, 9, 9, 3), np.uint8), np.full((9, 9, 3), 200.0), torch.zeros(3, 0, 5)]
)
def test_other_things_are_refused(detector, bad):
    with pytest.raises(FrcnnError, match="An image"):
        detector.predict(bad)


def test_a_model_file_is_complete(detector, trained, shapes, tmp_path, monkeypatch):
    create = timm.create_model

    def offline(name, pretrained=False, **options):
        assert not pretrained
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    copy = frcnn.load(shutil.copy(trained / "model.safetensors", tmp_path / "模型.safetensors"), "cpu", "fp32")
    assert np.array_equal(*(d.predict(shapes / "test" / "41.png").boxes for d in (copy, detector)))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"frcnn_format": "99"}, "newer frcnn"), ({"frcnn": "{}"}, "damaged"), (None, "not a frcnn model file")],
)
def test_other_model_files_are_refused(trained, tmp_path, change, message):
    with safe_open(trained / "model.safetensors", "pt") as file:
        metadata = change and file.metadata() | change
    save_file(load_file(trained / "model.safetensors"), tmp_path / "other.safetensors", metadata)
    with pytest.raises(FrcnnError, match=f"other.safetensors.*{message}"):
        frcnn.load(tmp_path / "other.safetensors")


def test_compiling_keeps_the_detections_at_any_size(detector, trained, shapes, monkeypatch):
    """With a back end that needs no compiler, and only counts the graphs."""
    graphs, real = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda *a, **k: real(*a, **k, backend=lambda g, _: graphs.append(g) or g))
    compiled, counts = frcnn.load(trained, "cpu", "fp32", compile=True), []
    for size in (160, 120), (120, 160), (200, 120):
        image = Image.open(shapes / "test" / "40.png").resize(size)
        np.testing.assert_allclose(compiled.predict(image).boxes, detector.predict(image).boxes, atol=0.01)
        counts.append(len(graphs))
    assert 1 < counts[0] <= counts[1] == counts[2]


def test_compiling_without_a_compiler_is_a_clear_error(run, trained, shapes, monkeypatch):
    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda *a, **k: real(*a, **k, backend=lambda *_: 1 / 0))
    code, _, messages = run("predict", shapes / "test" / "40.png", "--model", trained, "--compile")
    assert code == 1 and "needs a C++ compiler" in messages

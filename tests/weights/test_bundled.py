from pathlib import Path

import frcnn
from frcnn.data import read_dataset
from frcnn.evaluation import score
from frcnn.weights.model_file import BUNDLED


def test_it_is_small_and_finds_vocs_objects_in_images_that_it_was_not_trained_on(bundled, shared):
    assert BUNDLED.stat().st_size < 20e6
    dataset = read_dataset(shared / "voc2007")
    train, val = ({sample.fingerprint for sample in dataset.splits[name]} for name in ("train", "val"))
    assert train == bundled.seen.training and not val & train
    truth = dataset.splits["val"][:12]
    found = [bundled.examine(sample, sample.image)[0] for sample in truth]
    assert score(truth, found, bundled.classes, "voc12").headline > 0.7


def test_a_run_that_starts_from_it_writes_a_complete_model(bundled, shapes, monkeypatch):
    Path("voc").mkdir()  # a dataset's folder of that name is not taken for the model
    settings = {"short_side": 64, "transformer_tokens": 32}
    frcnn.train(shapes, "run", init="voc", steps=1, val_split="none", config=settings)
    monkeypatch.setattr("frcnn.weights.pretrained._downloaded", None)
    tuned = frcnn.load("run", "cpu")
    assert tuned.classes == ["blue", "red"] and tuned.model.transformer.positions.equal(
        bundled.model.transformer.positions
    )

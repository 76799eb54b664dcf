import copy
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import frcnn
from frcnn import FrcnnError, presets
from frcnn.data import read_dataset
from frcnn.data.files import FileError
from frcnn.training.batches import batches, rare_first
from frcnn.training.budget import Budget
from frcnn.training.learner import Learner
from frcnn.training.schedule import rate_share
from frcnn.training.token_cache import TokenCache
from frcnn.weights.loading import adapted
from frcnn.weights.pretrained import untrained_model


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_a_run_learns_to_find_objects_in_new_images(trained, shapes):
    assert frcnn.evaluate(trained, shapes, split="test").summary["AP50"] > 0.9


def test_each_epoch_is_logged_and_the_best_one_is_kept(trained, shapes):
    log = records(trained)
    assert [record["epoch"] for record in log] == list(range(1, 17))
    assert all(log[-1][name] < log[0][name] for name in ("rpn_class", "rpn_box", "head_class", "validation_loss"))
    scores = frcnn.evaluate(frcnn.load(trained, "cpu", "fp32"), shapes)
    assert (scores.images, scores.headline) == (6, pytest.approx(max(record["AP"] for record in log)))


def test_a_seed_fixes_the_result(shapes, tiny):
    first, again, other = (frcnn.train(shapes, steps=5, seed=s, **tiny).model.head.scores.weight for s in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_no_default_scores_training_images(shapes, tiny, trained, capsys):
    seen = frcnn.load(trained).seen
    assert (len(seen.training), len(seen.validation), len(seen.training & seen.validation)) == (34, 6, 0)
    everything = frcnn.train(shapes, steps=1, val_split="none", **tiny)
    for data in shapes, shapes / "train":
        with pytest.raises(FrcnnError, match="no validation images that this model was not trained on"):
            frcnn.evaluate(everything, data)
    assert frcnn.evaluate(everything, shapes, split="train").images == 40
    assert "trained on 40 of these 40 images" in capsys.readouterr().err


def test_classes_are_matched_by_name(trained, shapes):
    detector = frcnn.load(trained)
    before = frcnn.evaluate(detector, shapes, "test").headline
    detector.model.classes.reverse()
    assert frcnn.evaluate(detector, shapes, "test").headline < before / 2
    for tensor in detector.model.head.scores.parameters():
        tensor.data = tensor.data[[0, 2, 1]]
    assert frcnn.evaluate(detector, shapes, "test").headline == pytest.approx(before)


def test_augmented_boxes_stay_on_their_objects_and_an_epoch_has_each_image_once(shapes):
    samples = read_dataset(shapes).splits["train"]
    stream, seen = batches(samples, presets.FAST.changed({"short_side": 128, "batch_size": 3}), seed=0), []
    for _ in range(14):
        batch = next(stream)
        seen += batch.samples
        for image, target in zip(batch.images, batch.targets, strict=True):
            for box, label in zip(target.boxes.numpy(), target.labels.tolist(), strict=True):
                rows, columns = np.nonzero(image[2 if label == 0 else 0].numpy() > 185)
                assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(box, abs=1.5)
    assert sorted(sample.image for sample in seen) == sorted(sample.image for sample in samples)


def test_rare_classes_and_empty_images_come_about_as_early_as_common_ones(shapes):
    sample = next(sample for sample in read_dataset(shapes).samples if len(sample.labels) == 2)
    common, rare, empty = (sample.where(keep) for keep in (sample.labels == 0, sample.labels == 1, sample.labels < 0))
    samples = [common] * 1800 + [rare] * 100 + [empty] * 100
    ranked = rare_first(samples, seed=0)
    assert Counter(ranked) == Counter(samples) and ranked != rare_first(samples, seed=1)
    assert all(20 <= ranked[:90].count(kind) <= 45 for kind in (common, rare, empty))  # by chance: 81, 4.5 and 4.5


@pytest.mark.parametrize("room", [10**9, 0])
def test_a_short_timed_run_goes_over_the_images_whose_tokens_it_kept(shapes, small, room, monkeypatch):
    seen, tokens = [], TokenCache._tokens
    monkeypatch.setattr(TokenCache, "_tokens", lambda cache, s, view: seen.append(s.image) or tokens(cache, s, view))
    monkeypatch.setattr("frcnn.training.token_cache.MOST_BYTES", room)
    monkeypatch.setattr("frcnn.training.launch.new_model", lambda config, classes, _: untrained_model(config, classes))
    monkeypatch.setattr(Budget, "progress", lambda _, step: step / 10)
    frcnn.train(shapes, "run", minutes=9, val_split="none", config=small("balanced"), device="cpu", precision="fp32")
    assert len(seen) == 20 and len(set(seen[:12])) == 12 and len(set(seen[12:])) == 8
    assert len(set(seen)) == 12 if room else len(set(seen)) > 12


def test_a_timed_run_leaves_room_to_finish_and_its_schedule_ends(monkeypatch):
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    budget, step = Budget(None, seconds=100, began=0, closing_seconds=10), 0
    while (progress := budget.progress(step)) < 1:
        last, now, step = progress, now + 0.5, step + 1
        budget.took(0.5)
    assert 80 < now < 90
    assert rate_share(presets.FAST, last) < 0.02


def test_a_step_that_compiled_is_left_out_of_the_schedule(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 60)
    budget = Budget(None, seconds=100, began=0, first_step=0, compiling=True)
    budget.took(60)
    budget.took(0.5)
    assert budget.progress(2) == 0 and budget.step_seconds == 0.5


@pytest.mark.parametrize("options", [{"steps": 0}, {"minutes": float("nan")}, {"steps": 1, "epochs": 1}, {"seed": -1}])
def test_senseless_lengths_are_refused(shapes, options):
    with pytest.raises(FrcnnError, match="at most one of"):
        frcnn.train(shapes, **options)


def test_init_keeps_what_was_learnt_of_each_class_by_name(trained, shapes, tiny):
    source = frcnn.load(trained, "cpu").model
    assert source.classes == ["blue", "red"]
    model = adapted(source, source.config, ["red", "green"])
    for old, new in zip(source.head.scores.parameters(), model.head.scores.parameters(), strict=True):
        assert torch.equal(new[:2], old[[0, 2]]) and not torch.equal(new[2], old[1])
    assert torch.equal(model.rpn.scores.weight, source.rpn.scores.weight)
    tuned = frcnn.train(shapes, init=trained, steps=1, config=tiny["config"] | {"rate": 1e-6})
    assert frcnn.evaluate(tuned, shapes, "test").summary["AP50"] > 0.9
    with pytest.raises(FrcnnError, match="another network"):
        frcnn.train(shapes, init=trained, preset="mobilenet-fpn")


def test_init_keeps_the_anchors_even_where_a_preset_is_named(trained, shapes, tiny):
    tuned = frcnn.train(shapes, init=trained, preset="fast", steps=1, config=tiny["config"])
    assert tuned.model.config.anchor_ratios == frcnn.load(trained).model.config.anchor_ratios != (0.5, 1, 2)


def test_init_keeps_each_classs_own_box_layer():
    source = frcnn.build("mobilenet-fpn", ["a", "b", "c"], pretrained=False)
    model = adapted(source, source.config, ["c", "a"])
    assert torch.equal(model.head.deltas.weight.view(3, 4, -1), source.head.deltas.weight.view(4, 4, -1)[[0, 3, 1]])


def test_images_that_the_first_model_trained_on_are_not_validated_on(trained, shapes, tiny):
    tuned = frcnn.train(shapes, init=trained, steps=1, train_split="test", val_split="train", config=tiny["config"])
    assert tuned.seen.validation == frcnn.load(trained).seen.validation
    assert len(tuned.seen.training) == 34 + 8


def test_accumulating_two_batches_takes_the_mean_of_their_steps(tiny):
    settings = tiny["config"] | {"optimizer": "sgd", "max_gradient": None, "rate": 1, "warmup": 0, "roi_jitter": 0}
    settings |= {"anchor_samples": 10**4, "roi_samples": 10**4}  # nothing is left to chance
    model = frcnn.build("fast", backbone=tiny["backbone"], config=settings)
    target = frcnn.Objects(torch.tensor([[10.0, 10, 50, 40]]), torch.tensor([0]))
    one, two = (([torch.rand(3, 96, 96)], [target]) for _ in range(2))
    results = []
    for parts in [one], [two], [one, two]:
        learner = Learner(copy.deepcopy(model))
        learner.step(parts, 0, 0)
        results.append(learner.model.rpn.convs[0].weight - model.rpn.convs[0].weight)
    assert (results[2] - (results[0] + results[1]) / 2).norm() < 1e-3 * (results[0] - results[1]).norm()


def test_tensorboard_gets_the_log(shapes, tiny):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    frcnn.train(shapes, "run", epochs=2, tensorboard=True, **tiny)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("validation_loss")
    expected = [(record["step"], pytest.approx(record["validation_loss"])) for record in records(Path("run"))]
    assert sorted((event.step, event.value) for event in events) == expected


def test_held_out_images_that_the_first_model_knows_are_trained_on(shapes, tiny):
    frcnn.train(shapes, "first", steps=1, val_split="none", **tiny)
    frcnn.train(shapes, "second", init="first", epochs=1, config=tiny["config"])
    assert [record["step"] for record in records(Path("second"))] == [20]


def test_an_image_that_fails_to_decode_is_named_and_the_run_goes_on(shapes, tiny, monkeypatch, capsys):
    def damaged(path, at_least):
        raise FileError(path, "is damaged")

    monkeypatch.setattr("frcnn.data.images.read_image", damaged)
    frcnn.train(shapes, "run", steps=2, **tiny)
    assert "png: is damaged" in capsys.readouterr().err and records(Path("run"))[0]["head_box"] == 0
    assert frcnn.evaluate("run", shapes, "test").per_class["red"]["objects"] == 0

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import frcnn
from frcnn.data import read_dataset


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("arguments", [["--help"], ["check", "DATA"], ["convert", "DATA", "out", "--to", "coco"]])
def test_commands_that_need_no_model_do_not_import_torch(arguments, shapes):
    arguments = [str(shapes) if argument == "DATA" else argument for argument in arguments]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "frcnn", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "argparse" in done.stderr and "torch" not in done.stderr


@pytest.mark.parametrize("name", sorted(set(frcnn.__all__) - {"FrcnnError"}))
def test_a_signature_can_be_read_though_its_types_are_imported_late(name):
    assert inspect.signature(getattr(frcnn, name)).parameters


@pytest.mark.parametrize(("line", "meant"), [("trian", "train"), ("train data --schedule alternate", "alternating")])
def test_a_mistyped_choice_gets_a_suggestion(run, capsys, line, meant):
    with pytest.raises(SystemExit):
        run(*line.split())
    assert f"maybe you meant '{meant}'" in capsys.readouterr().err


def test_demo(run, tiny, bundled, monkeypatch):
    monkeypatch.setattr("frcnn.cli.demo.RUN", tiny | {"steps": 2})
    code, out, _ = run("demo")
    assert code == 0 and "It found: person." in out and "on 20 images" in out and "frcnn train my-photos/" in out
    assert len(list(Path("runs/demo-1/found").glob("*.jpg"))) == 20 and Path("runs/demo-1/run/report.html").exists()
    dataset = read_dataset("runs/demo-1/shapes")
    assert (dataset.classes, len(dataset.samples), dataset.problems) == (["disc", "square", "triangle"], 132, [])


def test_check(run, shapes):
    code, out, _ = run("check", shapes, "--json")
    report = json.loads(out)
    assert (code, report["images"], report["boxes"]) == (0, 48, 88)
    assert Image.open("runs/check-1/labels.jpg").width > 500


def test_train_then_eval(run, shapes, tiny):
    Path("tiny.json").write_text(json.dumps(tiny["config"]))
    options = "--preset", "fast", "--config", "tiny.json", "--backbone", tiny["backbone"]
    code, _, err = run("train", shapes, "--steps", 2, *options)
    assert code == 0 and "COCO" in err
    code, out, _ = run("eval", "runs/train-1", shapes, "--metric", "voc07")
    assert code == 0 and out.startswith("VOC07") and "on 6 images" in out
    scores = json.loads(run("eval", "runs/train-1", shapes, "--split", "test", "--json")[1])
    assert (scores["images"], list(scores["per_class"])) == (8, ["blue", "red"])
    assert scores == json.loads(Path("runs/eval-2/scores.json").read_text())


def test_predict_draws_each_image_under_its_own_name_and_goes_on_past_a_bad_one(run, trained, shapes):
    for folder, number in ("photos/a", 40), ("photos/b", 41):
        Path(folder).mkdir(parents=True)
        shutil.copy(shapes / "test" / f"{number}.png", f"{folder}/same.png")
    Path("photos/a/broken.jpg").write_bytes(b"not an image")
    code, out, err = run("predict", "photos", "--model", trained, "--out", "out", "--json")
    assert code == 1 and "broken.jpg" in err
    assert json.loads(out) == json.loads(Path("out/predictions.json").read_text())
    for record, folder in zip(json.loads(out), "ab", strict=True):
        assert {found["name"] for found in record["detections"]} == {"blue", "red"}
        assert not np.array_equal(Image.open(record["image"]), Image.open(f"out/{folder}/same.png"))


def test_predict_takes_patterns_and_keeps_only_what_is_asked(run, trained, shapes):
    def names(*options):
        code, out, _ = run("predict", shapes / "**" / "4[01].png", "--model", trained, "--json", *options)
        assert code == 0
        return [[found["name"] for found in record["detections"]] for record in json.loads(out)]

    assert names("--only", "red") == [["red"], ["red"]]


def test_agnostic_drops_just_the_boxes_that_overlap_a_better_one_of_any_class(run, trained, shapes):
    def found(*options):
        _, out, _ = run("predict", shapes / "test" / "40.png", "--model", trained, "--json", "--score", 0, *options)
        return json.loads(out)[0]["detections"]

    every = found()
    boxes = torch.tensor([one["box"] for one in every], dtype=torch.float32)
    kept = torchvision.ops.nms(boxes, -torch.arange(len(every)).float(), frcnn.load(trained).model.config.nms)
    assert found("--agnostic") == [every[i] for i in kept] and 2 <= len(kept) < len(every)


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
@pytest.mark.parametrize("out", ["photos", "elsewhere"])
def test_predicted_labels_read_back_as_a_dataset(run, trained, shapes, to, out):
    shutil.copytree(shapes / "test", "photos", ignore=shutil.ignore_patterns("*.xml"))
    code, printed, _ = run("predict", "photos", "--model", trained, "--to", to, "--out", out, "--json")
    assert code == 0
    dataset = read_dataset(Path(out))
    samples = {sample.image.name: sample for sample in dataset.samples}
    for record in json.loads(printed):
        sample = samples[Path(record["image"]).name]
        assert [dataset.classes[label] for label in sample.labels] == [found["name"] for found in record["detections"]]
        np.testing.assert_allclose(sample.boxes, [found["box"] for found in record["detections"]], atol=0.51)


def test_yolo_predictions_follow_the_class_list_that_other_labels_use(run, trained, shapes):
    Path("photos").mkdir()
    shutil.copy(shapes / "test" / "40.png", "photos")
    Path("photos/classes.txt").write_text("green\nred\nblue\n")
    code, out, _ = run("predict", "photos", "--model", trained, "--to", "yolo", "--out", "photos", "--json")
    numbers = [row.split()[0] for row in Path("photos/40.txt").read_text().splitlines()]
    assert numbers == [{"red": "1", "blue": "2"}[found["name"]] for found in json.loads(out)[0]["detections"]]
    assert (code, Path("photos/classes.txt").read_text()) == (0, "green\nred\nblue\n")


def test_no_command_replaces_a_file_unasked(run, trained, shapes):
    shutil.copytree(shapes / "test", "photos")
    shutil.copytree(trained, "run")
    repeatable = [
        ["check", "photos", "--out", "checked"],
        ["convert", "photos", "converted", "--to", "yolo"],
        ["eval", "run", "photos", "--out", "scored"],
        ["predict", "photos", "--model", "run", "--out", "drawn"],
    ]
    assert [run(*command)[0] for command in repeatable] == [0] * 4
    before = contents(".")
    for command in (
        *repeatable,
        ["train", shapes, "--out", "run"],
        ["predict", "photos", "--model", "run", "--out", "photos", "--to", "voc"],
    ):
        code, _, err = run(*command)
        assert code == 1 and "--overwrite" in err, command
    assert "replace the input" in run("predict", "photos", "--model", "run", "--out", "photos", "--overwrite")[2]
    assert contents(".") == before
    assert [run(*command, "--overwrite")[0] for command in repeatable] == [0] * 4


def test_an_input_is_not_replaced_under_another_of_its_names(run, trained, shapes):
    for folder in "photos", "alias", "photos/empty":
        Path(folder).mkdir()
    names = "a.png", "b" * 250 + ".bmp"
    for name in names:
        Image.open(shapes / "test" / "40.png").save(Path("photos", name))
    Path("alias/a.png").hardlink_to("photos/a.png")
    assert "replace the input" in run("predict", "photos", "--model", trained, "--out", "alias", "--overwrite")[2]
    for _ in range(2):  # the second time, the first results lie among the inputs
        code, out, _ = run(
            "predict", "photos", "photos/empty", "--model", trained, "--out", "photos/out", "--overwrite"
        )
        assert (code, len(out.splitlines())) == (0, 2)


def test_nothing_is_written_inside_a_dataset_even_from_within_it(run, shapes, monkeypatch):
    data = Path(shutil.copytree(shapes, "data")).resolve()
    before = contents(data)
    monkeypatch.chdir(data)
    assert run("check", ".")[0] == 0
    assert contents(data) == before
    assert (data.parent / "runs" / "check-1" / "labels.jpg").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere", "nowhere"),
        ("train unlabelled", "unlabelled"),
        ("train DATA --preset huge", "no preset called 'huge'"),
        ("train DATA --train-split other", "no split 'other'"),
        ("train DATA --batch-size 0", "batch_size"),
        ("train DATA --config typo.toml", "typo.toml: Object contains unknown field `raet`"),
        ("train DATA --config nowhere.toml", "nowhere.toml cannot be read"),
        ("train DATA --backbone resnet19", "'resnet19' is neither a file nor a timm model"),
        ("train DATA --backbone some/file.pth", "neither a file nor"),
        ("train DATA --preset fast --backbone cut.safetensors", "cut.safetensors does not hold weights"),
        ("train DATA --preset fast --backbone other.safetensors", "other.safetensors does not hold weights"),
        ("eval nowhere DATA", "no model at nowhere"),
        ("eval cut.safetensors DATA", "cut.safetensors is damaged"),
        ("predict unlabelled --model cut.pth", "cut.pth is damaged"),
        ("predict nowhere.jpg --model RUN", "nowhere.jpg does not exist"),
        ("predict unlabelled --model RUN --score 50", "between 0 and 1"),
        ("predict unlabelled --model RUN --tile 5", "at least 32 pixels"),
        ("predict unlabelled --model RUN --only green", "classes, which are: blue, red"),
        ("predict unlabelled --model cut.onnx", "cut.onnx is damaged"),
        ("export RUN --out a.onnx --int8", "--int8 needs --data"),
        ("export RUN --out cut.onnx", "--overwrite"),
        ("export RUN --out cut.pth --overwrite", "must end in .onnx"),
        ("explain typo.toml --model RUN --out a.html", "typo.toml: is not an image"),
        ("explain unlabelled/40.png --model RUN --out a.html --data TRAIN", "not one of the labelled images"),
        ("predict unlabelled --model RUN --device cuda:9", "no device 'cuda:9'"),
        ("predict unlabelled --model RUN --out typo.toml", "typo.toml"),
    ],
)
def test_bad_input_gets_one_clear_message(run, shapes, trained, command, message):
    Path("unlabelled").mkdir()
    shutil.copy(shapes / "test" / "40.png", "unlabelled")
    Path("typo.toml").write_text("raet = 0.1")
    shutil.copy(trained / "model.safetensors", "other.safetensors")
    for name in "cut.safetensors", "cut.pth", "cut.onnx":
        Path(name).write_bytes((trained / "model.safetensors").read_bytes()[:50_000])
    code, out, err = run(
        *({"DATA": shapes, "RUN": trained, "TRAIN": shapes / "train"}.get(word, word) for word in command.split())
    )
    assert (code, out, err.count("frcnn: ")) == (1, "", 1)
    assert message in err.partition("frcnn: ")[2]
    assert not list(Path().glob("runs/*"))


def test_weights_that_cannot_be_downloaded(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    done = subprocess.run([sys.executable, "-m", "frcnn", "train", shapes], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("frcnn: Could not download the weights of")

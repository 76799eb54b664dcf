import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from frcnn.cli import main

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side, one to a core

COLOURS = {"red": (220, 30, 30), "blue": (30, 60, 220)}


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no ../shared/data")
    return folder


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its exit code, output and messages."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def before_step(monkeypatch):
    """Have something happen as a given step begins."""
    from frcnn.training.learner import Learner

    def arrange(number, action):
        step, pending = Learner.step, [action]

        def hooked(self, batches, now, progress):
            if now == number and pending:
                pending.pop()()
            return step(self, batches, now, progress)

        monkeypatch.setattr(Learner, "step", hooked)

    return arrange


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A VOC dataset of red and blue rectangles on noise, wide and tall: 40 in train/, 4 of them empty, 8 in test/."""
    root, random = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    for number in range(48):
        folder = root / ("train" if number < 40 else "test")
        folder.mkdir(exist_ok=True)
        width, height = (160, 120) if number % 3 else (120, 160)
        image = Image.fromarray(random.integers(90, 160, (height, width, 3), dtype=np.uint8))
        objects = ""
        for half, name in enumerate(random.permutation(list(COLOURS)) if number >= 4 else []):
            x, y = half * width // 2 + random.integers(0, 12), random.integers(0, height - 60)
            right, bottom = x + random.integers(28, 48), y + random.integers(28, 60)
            ImageDraw.Draw(image).rectangle((x, y, right - 1, bottom - 1), COLOURS[name])
            box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
            objects += f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
        image.save(folder / f"{number}.png")
        (folder / f"{number}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for `frcnn.train` that give a very small network, whose trunk's weights need no download."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("trunk") / "trunk.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), weights)
    config = {
        "backbone": "test_resnet",
        "short_side": 96,
        "long_side": 160,
        "strides": [8],
        "anchor_sizes": [[24, 40]],
        "pyramid_width": 32,
        "rpn_width": 32,
        "head_widths": [64],
        "roi_samples": 32,
        "train_proposals": [100, 50],
        "test_proposals": [100, 30],
        "rate": 0.003,
    }
    return {"preset": "fast", "backbone": weights, "config": config, "device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="session")
def bundled():
    """The `voc` model. Tests that need it skip where its transformer cannot be downloaded."""
    import frcnn

    try:
        return frcnn.load("voc", "cpu", "fp32")
    except frcnn.FrcnnError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def small():
    """For any preset, settings that make it quick."""
    sizes = {"short_side": 64, "long_side": 128, "head_widths": [16], "roi_samples": 16, "test_proposals": [50, 10]}
    vit = {"backbone": "test_resnet", "transformer": "test_vit", "transformer_blocks": [1, 2], "transformer_tokens": 48}
    return lambda preset: sizes | (vit if preset == "balanced" else {})


@pytest.fixture(scope="session")
def trained(shapes, tiny, tmp_path_factory):
    """The folder of a finished run on `shapes`."""
    import frcnn

    folder = tmp_path_factory.mktemp("run")
    frcnn.train(shapes, folder, epochs=16, **tiny)
    return folder

import re
import shlex
import shutil
from pathlib import Path

import av
import pytest
from PIL import Image

import frcnn
from frcnn import api
from frcnn.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_references_python_examples_run(shapes, tiny, monkeypatch):
    """As written, but on a small network and for a few steps."""
    shutil.copytree(shapes, "my-photos")
    for name in "bench.jpg", "shelf.jpg":
        shutil.copy(shapes / "test" / "40.png", name)
    train, build = frcnn.train, frcnn.build
    monkeypatch.setattr(frcnn, "train", lambda *data, minutes, **options: train(*data, steps=2, **options, **tiny))
    monkeypatch.setattr(frcnn, "build", lambda *preset, **options: build(*preset, pretrained=False, **options))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert Path("out.jpg").exists() and names["scores"].images == 8 and names["detector"].classes == ["cat", "dog"]


def command_lines(page):
    """Less the demo, which has its own test. A line for torchrun becomes one process."""
    blocks = "".join(page.read_text("utf-8").split("```")[1::2])
    return re.findall(r"^(?:.* -m )?frcnn (.+)", blocks, re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if command_lines(page)], ids=lambda page: page.name)
def test_the_commands_on_a_page_run(page, run, shapes, tiny, trained, monkeypatch):
    """As written, but on a small network and for a few steps."""
    photo = Image.open(shapes / "test" / "40.png")
    for name in "my-photos", "VOCdevkit/VOC2007":
        shutil.copytree(shapes, name)
    Path("VOCdevkit/VOC2007/train").rename("VOCdevkit/VOC2007/trainval")
    for name in "photo.jpg", "new-photos/1.jpg", "shelf/top/1.png", "my-photos/12.jpg":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(name)
    shutil.copy(shapes / "test" / "40.xml", "my-photos/12.xml")
    with av.open("clip.mov", "w") as clip:
        stream = clip.add_stream("mpeg4", width=photo.width, height=photo.height)
        clip.mux([*stream.encode(av.VideoFrame.from_image(photo)), *stream.encode()])
    shutil.copytree(trained, "runs/parts")
    train, load = api.train, api.load
    brief = tiny | {"minutes": None, "steps": 6}
    monkeypatch.setattr(commands, "train", lambda **given: train(**given | ({} if given["resume"] else brief)))
    monkeypatch.setattr(api, "load", lambda model, *a, **k: load(trained if model == "voc" else model, *a, **k))
    for line in command_lines(page):
        if "--out runs/parts" in line:
            shutil.rmtree("runs/parts")
        code, _, messages = run(*shlex.split(line.replace("bolt,nut", "red,blue"), comments=True))
        assert code == 0, f"{line}\n{messages}"


def test_the_pages_show_every_command():
    shown = {line.split()[0] for page in PAGES for line in command_lines(page)}
    assert shown >= {"check", "convert", "train", "eval", "predict", "explain", "export"}
    assert "&& frcnn demo" in PAGES[0].read_text("utf-8")


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"

import re
import shlex
import shutil
from pathlib import Path

import frcnn
from frcnn.cli.arguments import parser

ROOT = Path(__file__).parents[1]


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


def test_every_command_in_an_example_is_accepted():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    commands = re.findall(r"^(?:.* -m |.* && )?frcnn (.+)", "".join(pages.split("```")[1::2]), re.MULTILINE)
    given = {parser().parse_args(shlex.split(command, comments=True)).command for command in commands}
    assert given >= {"demo", "check", "train", "eval", "predict", "explain", "export"}


def test_links_between_pages_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import frcnn
from frcnn.model.trunk import Trunk

HOSTILE = '</script><img src=x onerror="document.title=1">&amp;'


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    """Opens a file offline. A script's error, or a request for anything else, fails the test."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda r: r.is_navigation_request() or r.url.startswith("data:") or trouble.append(r.url))

    def open(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open
    page.close()
    assert not trouble


def picture(page, stage):
    return page.locator(f"#{stage} canvas").first.evaluate("canvas => canvas.toDataURL()")


def test_a_runs_report(opened, trained):
    page = opened(trained / "report.html")
    log = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    assert page.locator("#summary b").first.inner_text() == f"{100 * max(row['AP'] for row in log):.1f}"
    assert page.locator("#training polyline").evaluate_all("all => all.map(l => l.points.length)") == [len(log)] * 8
    assert page.locator("#classes td:first-child").all_inner_texts() == ["blue", "red"]


def test_an_evaluations_report_shows_what_went_wrong(opened, trained, shapes):
    shutil.copytree(shapes / "test", "data")
    labels = Path("data/40.xml")
    labels.write_text(labels.read_text().replace("red", HOSTILE.replace("&", "&amp;").replace("<", "&lt;")))
    frcnn.evaluate(trained, "data", report="report.html")
    page = opened("report.html")
    assert page.locator("#confusion tbody th").all_inner_texts() == [HOSTILE, "blue", "red", "nothing"]
    assert page.locator("#confusion tbody tr").first.locator("td").all_inner_texts() == ["", "", "1", ""]
    assert page.locator("#worst figcaption").first.inner_text() == "40.png · 1 unknown class"
    assert page.locator("#worst img").first.evaluate("image => image.naturalWidth") == 640
    assert "unknown class" in page.locator("#missed").inner_text()


def test_the_explanation_shows_the_models_own_results(opened, trained, shapes, monkeypatch):
    detector, image = frcnn.load(trained, "cpu", "fp32"), shapes / "test" / "40.png"
    detector.model.classes[0] = HOSTILE
    passes, forward = [], Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda *arguments: passes.append(1) or forward(*arguments))
    frcnn.explain(detector, image, "page.html", shapes)
    assert len(passes) == 1
    page = opened("page.html")
    page.wait_for_selector("body[data-ready]")
    assert "32 × 12 × 16" in page.locator("#features").inner_text()
    assert HOSTILE in page.locator("#pooled").inner_text()
    assert page.locator("#objects td.words").all_inner_texts() == ["found"]
    assert len({picture(page, stage) for stage in page.locator(".stage").evaluate_all("s => s.map(s => s.id)")}) == 9

    for score in 0.002, 0.5, 1:
        page.locator("#found input").fill(str(score))
        assert page.locator("#found .count").inner_text() == f"{len(detector.predict(image, score))} shown"

    canvas = page.locator("#anchors canvas")
    size = canvas.bounding_box()
    canvas.click(position={"x": size["width"] * 5.5 / 16, "y": size["height"] * 3.5 / 12})
    assert page.locator("#anchors .cell").inner_text() == "Row 3, column 5"
    (level,) = detector.model.with_features([frcnn.detections.as_pixels(image)]).features.maps
    expected = detector.model.rpn(level)[0].sigmoid().view(12, 16, -1)[3, 5].tolist()
    shown = np.array(page.locator("#anchors td:last-child").all_inner_texts(), float)
    assert shown == pytest.approx(expected, abs=0.01)


def test_an_image_with_nothing_proposed_is_explained_too(opened, run, trained):
    from PIL import Image

    Image.new("RGB", (900, 2)).save("thin.png")
    assert run("explain", "thin.png", "--model", trained, "--out", "pages/thin.html")[0] == 0
    page = opened("pages/thin.html")
    page.wait_for_selector("body[data-ready]")
    assert page.locator("#found .count").inner_text() == "0 shown"

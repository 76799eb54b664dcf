"""What each command does, given its options."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from frcnn import api
from frcnn.data import read_dataset, write_dataset
from frcnn.data.summary import describe, summarise
from frcnn.errors import FrcnnError
from frcnn.outputs import output_folder, refuse_existing
from frcnn.terminal import say

SHEET = "labels.jpg"
SCORES = "scores.json"
DEMO_RUN: dict[str, Any] = {"epochs": 5, "config": {"short_side": 192}}
NEXT_STEPS = """Next, with the folder that your labelling tool wrote:
  frcnn check my-photos/
  frcnn train my-photos/ --minutes 10 --out runs/mine
  frcnn predict new-photo.jpg --model runs/mine"""

train = api.train


def demo(out: Path | None, overwrite: bool) -> None:
    from frcnn.data.synthetic import write_shapes
    from frcnn.predicting import gather_images, predict_files

    refuse_existing([out / name for name in ("shapes", "run", "found")] if out else [], overwrite)
    folder = output_folder(out, "demo")
    data, found = folder / "shapes", folder / "found"
    say(f"Drawing a small dataset in {data}")
    write_shapes(data, {"train": 120, "val": 20, "test": 20}, overwrite)
    detector = api.train(data, folder / "run", overwrite=overwrite, **DEMO_RUN)
    print(f"On images that it has never seen:\n{api.evaluate(detector, data, 'test')}")
    predict_files(detector, gather_images([data / "test"]), found, None, None, overwrite)
    print(f"\nSee what it found in {found}\n\n{NEXT_STEPS}")


def check(data: Path, out: Path | None, overwrite: bool, as_json: bool, **reading: Any) -> None:
    from frcnn.views.sheet import contact_sheet

    refuse_existing([out / SHEET] if out else [], overwrite)
    dataset = read_dataset(data, **reading)
    print(json.dumps(summarise(dataset), indent=2) if as_json else describe(dataset, brief=False))
    sheet = output_folder(out, "check", [dataset.root]) / SHEET
    contact_sheet(dataset).save(sheet, quality=90)
    say(f"See some of the labels drawn in {sheet}")


def convert(data: Path, out: Path, to: Any, overwrite: bool, **reading: Any) -> None:
    dataset = read_dataset(data, **reading)
    say(describe(dataset, brief=True))
    for remark in write_dataset(dataset, out, to, overwrite=overwrite):
        print(remark)
    print(f"Wrote {len(dataset.samples):,} images and their labels to {out}")


def eval(
    model: str,
    data: Path,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    device: str,
    precision: str,
    classes: list[str] | None,
    **options: Any,
) -> None:
    refuse_existing([out / SCORES] if out else [], overwrite)
    scores = api.evaluate(api.load(model, device, precision, classes), data, **options)
    text = json.dumps(scores.as_dict(), indent=2)
    print(text if as_json else scores)
    (output_folder(out, "eval", [data]) / SCORES).write_text(text, encoding="utf-8")


def predict(
    sources: list[Path],
    score: float | None,
    to: str | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **model: Any,
) -> None:
    from frcnn.detector import check_score
    from frcnn.predicting import gather_images, predict_files

    check_score(score)
    images = gather_images(sources)
    detector = api.load(**model)
    folder = output_folder(out, "predict", sources)
    records = predict_files(detector, images, folder, score, to, overwrite)
    if as_json:
        print(json.dumps(records))
    else:
        for record in records:
            counts = Counter(found["name"] for found in record["detections"])
            print(f"{record['image']}: {', '.join(f'{n} {name}' for name, n in counts.most_common()) or 'nothing'}")
    if records:
        say(f"The results are in {folder}")
    if len(records) < len(images):
        raise FrcnnError(f"{len(images) - len(records):,} of {len(images):,} images could not be read.")

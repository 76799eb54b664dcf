"""What each command does, given its options."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from frcnn import api
from frcnn.cli.demo import run_demo
from frcnn.data import read_dataset, write_dataset
from frcnn.data.summary import describe, summarise
from frcnn.errors import FrcnnError
from frcnn.outputs import REPORT, output_folder, output_folder_if_used, refuse_existing
from frcnn.sources import gather
from frcnn.terminal import say

SHEET = "labels.jpg"
SCORES = "scores.json"

train, demo = api.train, run_demo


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


def eval(data: Path, out: Path | None, overwrite: bool, as_json: bool, **options: Any) -> None:
    refuse_existing([out / SCORES, out / REPORT] if out else [], overwrite)
    detector = _loaded(options)
    with output_folder_if_used(out, "eval", [data]) as folder:
        scores = api.evaluate(detector, data, report=folder / REPORT, overwrite=overwrite, **options)
    text = json.dumps(scores.as_dict(), indent=2)
    print(text if as_json else scores)
    (folder / SCORES).write_text(text, encoding="utf-8")
    say(f"See also {folder / REPORT}")


def predict(
    sources: list[str], to: str | None, out: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    files = gather(sources, out)
    if to and files.videos:
        raise FrcnnError(f"--to writes labels for images, and {files.videos[0]} is a video.")
    from frcnn.predicting import draw_files, label_files

    detector = _loaded(options)
    detector.check(options["score"], options["tile"], options["only"])
    with output_folder_if_used(out, "predict", map(Path, sources)) as folder:
        if to:
            records = label_files(detector, files.images, folder, to, overwrite, **options)
        else:
            records = draw_files(detector, files, folder, overwrite, **options)
    print(json.dumps(records) if as_json else "\n".join(map(_summary, records)))
    if len(records) < (total := len(files.images) + len(files.videos)):
        raise FrcnnError(f"{total - len(records):,} of {total:,} files could not be read.")


def _summary(record: dict[str, Any]) -> str:
    counts = Counter(record["most"] if "video" in record else [found["name"] for found in record["detections"]])
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
    return f"{record['video']}, at most at once: {listed}" if "video" in record else f"{record['image']}: {listed}"


def explain(**options: Any) -> None:
    api.explain(_loaded(options), **options)
    print(f"Open {options['out']} in a browser.")


def export(**options: Any) -> None:
    api.export(**options)
    print(f"Wrote {options['out']} ({options['out'].stat().st_size / 1e6:.0f} MB).")


def _loaded(options: dict[str, Any]) -> Any:
    """The detector, for which its options are taken out."""
    return api.load(**{name: options.pop(name) for name in ("model", "device", "precision", "classes", "compile")})

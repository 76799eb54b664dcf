"""`frcnn demo`: the whole product in a couple of minutes, with no data at hand."""

from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from frcnn import api
from frcnn.data.synthetic import write_shapes
from frcnn.outputs import output_folder, refuse_existing
from frcnn.sources import gather
from frcnn.terminal import say

PHOTO = "matplotlib/mpl-data/sample_data/grace_hopper.jpg"  # by the US Navy, in the public domain
IMAGES = {"train": 100, "val": 12, "test": 20}
RUN: dict[str, Any] = {"epochs": 4, "config": {"short_side": 192, "transformer_tokens": 216, "roi_samples": 64}}
NEXT_STEPS = """Next, on a photo of your own:
  frcnn predict photo.jpg
  frcnn explain photo.jpg --out photo.html

Then with the folder that your labelling tool wrote:
  frcnn check my-photos/
  frcnn train my-photos/ --minutes 10 --out runs/mine
  frcnn predict new-photo.jpg --model runs/mine"""


def run_demo(out: Path | None, overwrite: bool) -> None:
    from frcnn.predicting import draw_files

    refuse_existing([out / name for name in ("photo.jpg", "shapes", "run", "found")] if out else [], overwrite)
    say("1. The bundled model looks at a photo. The first time, this downloads 90 MB.")
    found = api.load().predict(str(distribution("matplotlib").locate_file(PHOTO)))
    folder = output_folder(out, "demo")
    found.draw().save(folder / "photo.jpg", quality=90)
    print(f"It found: {', '.join(found.names)}. See {folder / 'photo.jpg'}\n", flush=True)

    say(f"2. A new detector learns from shapes, which are drawn in {folder / 'shapes'}")
    write_shapes(folder / "shapes", IMAGES, overwrite)
    detector = api.train(folder / "shapes", folder / "run", overwrite=overwrite, **RUN)

    say("\n3. It is tried on images that it has never seen.")
    scores = api.evaluate(detector, folder / "shapes", "test")
    draw_files(detector, gather([folder / "shapes" / "test"]), folder / "found", overwrite)
    print(f"{scores.protocol} AP {100 * scores.headline:.1f} on {scores.images} images. See {folder / 'found'}")
    print(f"\n{NEXT_STEPS}")

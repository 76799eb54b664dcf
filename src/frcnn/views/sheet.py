"""A contact sheet: some of a dataset's images with their labels, as training will see them."""

import math
import random
from collections import defaultdict
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from frcnn.data.dataset import Dataset, Sample
from frcnn.data.images import read_image
from frcnn.views.drawing import draw_boxes
from frcnn.views.text import text_strip

IMAGES, COLUMNS, PROBLEM_KINDS = 24, 6, 6
WIDTH, HEIGHT, CAPTION, GAP = 360, 300, 44, 12  # of one cell, in pixels
PAGE, CARD, WHITE, GREY, AMBER = (18, 19, 22), (36, 38, 43), (235, 235, 235), (155, 160, 170), (255, 190, 70)


class Pick(NamedTuple):
    sample: Sample
    split: str
    problem: str  # the kind of one that was found in this image or its labels, or ""


def contact_sheet(dataset: Dataset) -> Image.Image:
    picks = pick_images(dataset)
    rows = max(1, math.ceil(len(picks) / COLUMNS))
    columns = math.ceil(len(picks) / rows)
    across, down = WIDTH + GAP, HEIGHT + CAPTION + GAP
    sheet = Image.new("RGB", (GAP + columns * across, GAP + rows * down), PAGE)
    for i, pick in enumerate(picks):
        sheet.paste(_card(pick, dataset.classes), (GAP + i % columns * across, GAP + i // columns * down))
    return sheet


def pick_images(dataset: Dataset) -> list[Pick]:
    """Every split, a few kinds of problem, then each class while there is room, then any. Always the same ones."""
    problems = _problem_kinds(dataset)
    shuffled = [
        [Pick(s, split, problems.get(s, "")) for s in random.Random(split).sample(samples, len(samples))]
        for split, samples in dataset.splits.items()
    ]
    candidates = [pick for one_of_each in zip_longest(*shuffled) for pick in one_of_each if pick]
    by_problem, by_class = defaultdict(list), defaultdict(list)
    labels = {pick: set(pick.sample.labels.tolist()) for pick in candidates}
    for pick in candidates:
        if pick.problem:
            by_problem[pick.problem].append(pick)
        for label in labels[pick]:
            by_class[label].append(pick)

    picks = [group[0] for group in chain(shuffled, list(by_problem.values())[:PROBLEM_KINDS]) if group]
    unseen = set(by_class).difference(*(labels[pick] for pick in picks))
    while unseen and len(picks) < IMAGES:
        rarest = min(unseen, key=lambda label: len(by_class[label]))
        picks.append(max(by_class[rarest], key=lambda pick: len(labels[pick] & unseen)))
        unseen -= labels[picks[-1]]
    once: dict[Sample, Pick] = {}  # an image can be in two splits, such as train and trainval
    for pick in picks + candidates:
        once.setdefault(pick.sample, pick)
    order = list(dataset.splits)
    return sorted(list(once.values())[:IMAGES], key=lambda pick: (order.index(pick.split), pick.sample.image.name))


def _problem_kinds(dataset: Dataset) -> dict[Sample, str]:
    """A problem names an image or its label file. They share a stem, and their split's folder if there is one."""
    by_stem = defaultdict(list)
    for problem in dataset.problems:
        file = Path(problem.file)
        by_stem[file.stem].append((dataset.splits.keys() & file.parts, problem.kind))
    return {
        sample: kind
        for sample in chain(*dataset.splits.values())
        for split_folders, kind in by_stem.get(sample.image.stem, [])
        if split_folders.issubset(sample.image.parts)
    }


def _card(pick: Pick, classes: list[str]) -> Image.Image:
    sample = pick.sample
    scale = min(WIDTH / sample.width, HEIGHT / sample.height)
    size = max(1, round(sample.width * scale)), max(1, round(sample.height * scale))
    photo = read_image(sample.image, at_least=size).resize(size)
    names = [classes[label] for label in sample.labels]
    photo = draw_boxes(photo, sample.boxes * scale, names, dashed=sample.ignored)

    card = Image.new("RGB", (WIDTH, HEIGHT + CAPTION), CARD)
    card.paste(photo, ((WIDTH - photo.width) // 2, (HEIGHT - photo.height) // 2))
    count = f"{len(names)} box{'es' * (len(names) != 1)}"
    flags = {"difficult": sample.difficult.sum(), "crowd": sample.crowd.sum()}
    if flagged := ", ".join(f"{n} {flag}" for flag, n in flags.items() if n):
        count += f" (dashed: {flagged})"
    detail = " · ".join(filter(None, [pick.split, count, pick.problem]))
    card.paste(text_strip(sample.image.name, 15, WIDTH - 8, WHITE, CARD), (4, HEIGHT + 3))
    card.paste(text_strip(detail, 14, WIDTH - 8, AMBER if pick.problem else GREY, CARD), (4, HEIGHT + 22))
    return card

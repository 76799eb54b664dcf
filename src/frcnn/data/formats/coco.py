"""COCO: a JSON file for each split, as COCO itself, Roboflow, CVAT and Label Studio write it."""

import gc
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, pairwise, repeat
from math import nan
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frcnn.data.files import FileError, flag, peek, read_json
from frcnn.data.labels import Box, Entry, Labels
from frcnn.data.layout import Folder, folder_split, role, split_in
from frcnn.data.output import Output, plain

Id = int | str
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    supercategory: Any = None


class Attributes(msgspec.Struct, gc=False):
    difficult: Any = False


class Rectangle(msgspec.Struct, gc=False, array_like=True):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    surplus: Any = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: Rectangle | None = None
    area: float | None = None
    iscrowd: bool | int | None = None
    attributes: Attributes | list[Any] | None = None  # CVAT's


class File(msgspec.Struct):
    images: list[Image] | None = None
    annotations: list[Annotation] | None = None
    categories: list[Category] = []


class Mask(msgspec.Struct, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()


class Masks(msgspec.Struct):
    """Most of a real file's bytes, so they are parsed only if some annotation has no box."""

    annotations: list[Mask]


def find(files: list[Path], folder: Folder) -> list[Path]:
    found = [path for path in files if path.suffix.lower() == ".json" and _looks_like_coco(path)]
    return [path for path in found if not path.name.startswith(OTHER_TASKS)] or found


def _looks_like_coco(path: Path) -> bool:
    ends = peek(path)
    is_object = re.match(rb"[^\[{]{0,99}\{", ends)
    return bool(is_object and re.search(rb'"(images|annotations|categories)"\s*:\s*\[|"category_id"', ends))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Labels hold no cycles, and the garbage collector's passes over a million boxes would add a fifth to the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def read(files: list[Path], folder: Folder) -> Labels:
    labels = Labels()
    splits = {path: _split_of(path, folder) for path in files}
    for path in sorted(files, key=lambda path: role(splits[path] or "") != "train"):  # its classes come first
        file = read_json(path, File)
        if file.images is None or file.annotations is None:
            labels.notes.append(f'{folder.shown(path)} is not read: it lacks "images" or "annotations".')
        elif file.annotations and not file.categories:
            labels.notes.append(f'{folder.shown(path)} is not read: it has no "categories".')
        else:
            _read_file(path, splits[path], file.images, file.annotations, file.categories, labels)
    return labels


def _split_of(path: Path, folder: Folder) -> str | None:
    subset = re.fullmatch(r"instances_(.+)", path.stem)
    return folder_split(path.parent, folder.root) or split_in(path.stem) or (subset[1] if subset else None)


def _by_id(path: Path, what: str, items: list[Any], name: Callable[[Any], object]) -> dict[Id | None, int]:
    """Each id's place in the list. The table answers to both 7 and "7", since files mix them."""
    places: dict[Id | None, int] = {}
    for place, item in enumerate(items):
        id = int(item.id) if isinstance(item.id, str) and re.fullmatch(r"0|[1-9][0-9]{0,30}", item.id) else item.id
        places[str(id)] = first = places.setdefault(id, place)
        if first != place and name(items[first]) != name(item):
            raise FileError(path, f"gives the id {id} to two {what}, so their boxes cannot be told apart")
    return places


def _read_file(
    path: Path,
    split: str | None,
    images: list[Image],
    annotations: list[Annotation],
    categories: list[Category],
    labels: Labels,
) -> None:
    place_of = _by_id(path, "images", images, lambda image: image.file_name)
    category_of = _by_id(path, "categories", categories, lambda category: category.name)
    name_of = {id: str(categories[place].name) for id, place in category_of.items()}
    places = list(map(place_of.get, [it.image_id for it in annotations], repeat(-1)))
    known = np.array([it.category_id in name_of for it in annotations], bool)
    owners = np.where(known, np.array(places, int), -1)
    for i in np.flatnonzero(owners < 0):
        unknown = f"image {annotations[i].image_id}" if known[i] else f"category {annotations[i].category_id}"
        labels.report("box dropped", path, f"an annotation refers to {unknown}, which the file does not list")
    # Sorting the boxes by image is quicker than appending each to its image's list.
    boxes = np.fromiter(_boxes(path, annotations, name_of), object, len(places))
    order = owners.argsort(kind="stable")
    starts = owners[order].searchsorted(range(len(images) + 1)).tolist()
    grouped, splits = boxes[order].tolist(), (split,) if split else ()
    entries = [
        Entry(path, it.file_name, grouped[start:end], (it.width or 0, it.height or 0), splits, image_id=it.id)
        for it, (start, end) in zip(images, pairwise(starts), strict=True)
    ]
    labels.entries += entries

    parents = {str(c.supercategory) for c in categories if c.supercategory != c.name} & set(name_of.values())
    if parents:  # one with no boxes of its own, such as Roboflow's category 0, is not a class
        parents -= {box.name for entry in entries for box in entry.boxes}
    classes = [c for c in categories if str(c.name) not in parents]
    labels.class_lists.append([str(category.name) for category in classes])
    for category in sorted(classes, key=lambda category: category.supercategory == "none"):
        if isinstance(category.id, int):
            labels.category_ids.setdefault(str(category.name), category.id)


def _boxes(path: Path, annotations: list[Annotation], name_of: dict[Id | None, str]) -> Iterator[Box]:
    """Each annotation's box. Empties the list as it goes, to keep the peak of memory low."""
    masks: list[Mask] = []
    annotations.reverse()
    while annotations:
        it = annotations.pop()
        name, r = name_of.get(it.category_id, ""), it.bbox
        if r is None or r.x is None or r.y is None or r.width is None or r.height is None or r.surplus is not None:
            masks = masks or read_json(path, Masks).annotations
            box = Box.around(name, _outline(masks[-1 - len(annotations)]))
            box.crowd, box.area = bool(it.iscrowd), it.area
        else:
            box = Box(name, r.x, r.y, r.x + r.width, r.y + r.height, False, bool(it.iscrowd), it.area)
        if type(it.attributes) is Attributes and it.attributes.difficult:
            box.difficult = flag(str(it.attributes.difficult))
        yield box


def _outline(mask: Mask) -> list[float]:
    try:
        polygons = msgspec.json.decode(mask.segmentation, type=list[list[float]])
    except msgspec.DecodeError:
        return [nan]
    return [value for polygon in polygons for value in polygon]


def write(output: Output) -> None:
    dataset = output.dataset
    ids = dict(zip(dataset.classes, _unique([dataset.category_ids.get(c) for c in dataset.classes]), strict=True))
    categories = [{"id": id, "name": name, "supercategory": ""} for name, id in ids.items()]
    for split, samples in output.splits().items():
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for sample, image_id in zip(samples, _unique([sample.image_id for sample in samples]), strict=True):
            name = str(output.names[sample.image])
            images.append({"id": image_id, "file_name": name, "width": sample.width, "height": sample.height})
            for box, score in output.objects(sample):
                place = {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids[box.name]}
                annotations.append(place | _annotation(box, score))
            if output.with_images:
                output.files[f"images/{name}"] = sample.image
        file = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
        alone = len(dataset.splits) == 1 and not output.with_images
        output.files["annotations.json" if alone else f"annotations/instances_{split}.json"] = json.dumps(file)
    output.lose("difficult", "COCO has no difficult flag: {} boxes keep it as an attribute, which most tools ignore.")
    output.lose("areas", "Only boxes and areas are written: any masks and keypoints of the {} objects are left out.")


def _annotation(box: Box, score: float | None) -> dict[str, Any]:
    width, height = box.x2 - box.x1, box.y2 - box.y1
    return {
        "bbox": [plain(value) for value in (box.x1, box.y1, width, height)],
        "area": plain(box.area or width * height),
        "iscrowd": int(box.crowd),
        "segmentation": [],
        **({"attributes": {"difficult": True}} if box.difficult else {}),
        **({} if score is None else {"score": score}),
    }


def _unique(wanted: list[Any]) -> list[Id]:
    """The input's ids, with new ones for those that are missing or repeated."""
    fresh = count(max((id for id in wanted if isinstance(id, int)), default=0) + 1)
    given: dict[Id, None] = {}
    for id in wanted:
        given[next(fresh) if id is None or id in given else id] = None
    return list(given)

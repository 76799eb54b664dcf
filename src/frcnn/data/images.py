"""The one image decoder, shared by checking, training and prediction. It gives upright 8-bit RGB."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image

from frcnn.data.dataset import Sample
from frcnn.data.files import FileError, walk
from frcnn.terminal import say

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".heic", ".heif"}
    | {".avif", ".jp2", ".pgm", ".ppm"}
)
MAX_PIXELS = 250_000_000
DECODERS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "HEIF", "AVIF", "JPEG2000", "PPM")
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.init()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit would refuse a 200-megapixel phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class ImageFacts(NamedTuple):
    width: int  # of the upright image
    height: int
    orientation: int  # EXIF's, 1 to 8; from 5 on, the stored pixels lie on their side
    fingerprint: str


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """Every image under a folder, sorted."""
    return [path for path in walk(Path(folder)) if is_image(path)]


def read_image(path: Path, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Decode an image. Given the upright size that the caller will shrink it to, a JPEG may come out smaller."""
    with _opened(path) as image:
        if at_least:
            width, height = max(at_least[0], 1), max(at_least[1], 1)
            image.draft(None, (height, width) if _orientation(image) >= 5 else (width, height))
        return upright_rgb(image)


def read_sample(sample: Sample, scale: float = 1) -> tuple[Sample, Image.Image]:
    """A labelled image or crop, at no less than `scale` times its size unless that is above 1.

    Damage in the middle of a file shows only in decoding. Such an image is named and comes back blank, with no objects,
    since it must not end a run. A lost disk does.
    """
    left, top, right, bottom = sample.window
    try:
        needed = round(scale * sample.width / (right - left)), round(scale * sample.height / (bottom - top))
        image = read_image(sample.image, needed)
    except FileError as error:
        if not sample.image.is_file():
            raise
        say(f"Skipped: {error}", by_all=True)
        return sample.where(np.zeros(len(sample.labels), bool)), Image.new("RGB", (sample.width, sample.height))
    if sample.window != (0, 0, 1, 1):
        image = image.crop((left * image.width, top * image.height, right * image.width, bottom * image.height))
    return sample, image


def upright_rgb(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: turned as EXIF says, in 8 bits, and with white behind what is transparent."""
    turn = TO_UPRIGHT.get(_orientation(image))
    low_bytes = _low_bytes(image)
    image.load()
    if low_bytes is not None:
        image = _to_8_bits(np.asarray(image).astype(np.uint16)[..., :3] << 8 | low_bytes[..., :3])
    elif image.mode.startswith(("I", "F")):
        image = _to_8_bits(np.asarray(image))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # so that nothing turns it a second time
    return image if turn is None else image.transpose(turn)


def inspect_image(path: Path) -> ImageFacts:
    """Make sure that an image is whole, and measure it. The common formats need no decoding for that."""
    with _opened(path) as image, path.open("rb") as file:
        orientation = _orientation(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 16384, 0))
        tail = file.read()
        file.seek(0)
        if image.format in ("JPEG", "MPO") and tail.endswith(b"\xff\xd9"):
            # Any change to a picture shifts the rest of its compressed stream, so the ends stand for the whole.
            digest = hashlib.sha256(b"%d" % size + file.read(16384) + tail)
        else:
            digest = hashlib.file_digest(file, "sha256")
            if image.format == "JPEG" and tail.endswith(bytes(64)):  # a decoder takes zeros for more of the picture
                data = path.read_bytes()
                if data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
                    raise EOFError("it ends in zeros")
            if image.format == "PNG" and b"IEND" in tail:
                image.verify()
            elif not (image.format in ("HEIF", "AVIF") and _boxes_fill(file, size)):
                image.draft(None, (1, 1))
                image.load()
        return ImageFacts(width, height, orientation, digest.hexdigest()[:16])


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=[name for name in DECODERS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise FileError(path, f"is larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        raise FileError(path, "is not an image in a format that can be read") from error
    except Exception as error:  # on a damaged file, decoders raise errors of many kinds
        raise FileError(path, getattr(error, "strerror", None) or f"is truncated or damaged ({error})") from error


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's override would decode the pixels
    except Exception:  # broken metadata does not spoil the picture
        return 1
    return int(value) if value in TO_UPRIGHT else 1


def _low_bytes(image: Image.Image) -> NDArray[np.uint8] | None:
    """Pillow keeps only the high bytes of 16-bit colour. Decoding in the other byte order gives the low ones."""
    tiles, name = getattr(image, "tile", None), getattr(image, "filename", None)
    layout = re.search(r"'(RGB[AX]?;16)([BLN])'", repr(tiles[0].args)) if tiles and name else None
    if not (layout and name):
        return None
    swapped = layout[1] + ("L" if layout[2] == "B" else "B")
    with Image.open(name) as again:
        again.tile = [t._replace(args=(swapped, *t.args[1:]) if type(t.args) is tuple else swapped) for t in again.tile]
        return np.asarray(again)


def _to_8_bits(values: NDArray) -> Image.Image:
    """Scale by the smallest usual range that holds the data, since 12-bit cameras write 16-bit files."""
    ranges = [1] * (values.dtype.kind == "f") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= min(values.min(), 0)
    peak = values.max()
    values *= 255 / next((top for top in ranges if peak <= top), peak)
    return Image.fromarray(values.round().astype(np.uint8))


def _boxes_fill(file: BinaryIO, size: int) -> bool:
    """A HEIF file is a row of boxes that each start with their length, so a whole file ends where its last box does."""
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if length < 8:
            return False
        end += length
    return end == size

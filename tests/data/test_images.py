import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from frcnn.data.images import find_images, inspect_image, read_image, upright_rgb
from frcnn.errors import FrcnnError

UPRIGHT = {  # from the EXIF standard's table of where row 0 and column 0 belong
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[:, ::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[::-1],
}


def png(width, height, depth, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(make, suffix, orientation):
    stored = np.asarray(read_image(make.image("a.png", (96, 64))))
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = make.root / f"turned.{suffix}"
    Image.fromarray(stored).save(path, exif=exif.tobytes())
    expected = UPRIGHT[orientation](stored).astype(int)
    with Image.open(path) as opened:
        for image in (read_image(path), upright_rgb(opened), upright_rgb(read_image(path))):
            assert np.abs(np.asarray(image) - expected).mean() < 8
    assert inspect_image(path)[:2] == expected.shape[1::-1]


@pytest.mark.parametrize("orientation", [0, 9, 65535])
def test_invalid_orientation_means_upright(make, orientation):
    assert read_image(make.image("a.jpg", orientation=orientation)).size == (100, 80)


def test_a_jpeg_decodes_smaller_but_never_too_small(make):
    path = make.image("a.jpg", (800, 400), orientation=6)
    assert read_image(path, at_least=(100, 200)).size == (100, 200)
    assert read_image(path, at_least=(101, 200)).size == (200, 400)


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.jpg"), ("P", "a.png"), ("RGBA", "a.png"), ("LA", "a.png"), ("CMYK", "a.jpg")]
)
def test_modes(tmp_path, mode, name):
    Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode).save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image) - 102.0).max() <= 2


def test_transparency_is_white():
    assert upright_rgb(Image.new("RGBA", (2, 2))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "colour.png"])
@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_images_are_scaled(tmp_path, name, top):
    ramp = np.linspace(0, top, 256).round().astype(np.uint16)[None]
    if name == "colour.png":
        (tmp_path / name).write_bytes(png(256, 1, 16, b"\0" + ramp.repeat(3).astype(">u2").tobytes()))
    else:
        Image.fromarray(ramp).save(tmp_path / name)
    assert np.asarray(read_image(tmp_path / name))[0, :, 1].tolist() == list(range(256))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif", "heic", "avif", "jp2", "ppm"])
def test_truncation_is_found(make, suffix):
    path = make.image(f"a.{suffix}", (300, 200))
    whole = path.read_bytes()
    assert inspect_image(path)[:2] == (300, 200)
    for kept in (0, 20, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:kept])
        for read in (inspect_image, read_image):
            with pytest.raises(FrcnnError, match=path.name):
                read(path)


def test_an_interrupted_download_padded_with_zeros_is_found(make):
    whole = make.image("a.jpg", (300, 200)).read_bytes()
    with pytest.raises(FrcnnError, match="truncated"):
        inspect_image(make.file("a.jpg", whole[: len(whole) // 2].ljust(20 * len(whole), b"\0")))


def test_a_jpeg_with_a_trailer_or_the_wrong_suffix_is_whole(make):
    path = make.image("a.png", format="JPEG")
    path.write_bytes(path.read_bytes() + b"a phone's motion clip")
    assert inspect_image(path)[:2] == (100, 80)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_huge_images_are_refused(make, side):
    with pytest.raises(FrcnnError, match=r"a\.png.*250 megapixels"):
        read_image(make.file("a.png", png(side, side, 8, b"")))


def test_fingerprint_follows_content(make):
    first, other = make.image("a.jpg"), make.image("b.jpg")
    copy = make.file("elsewhere/c.jpg", first.read_bytes())
    assert inspect_image(first).fingerprint == inspect_image(copy).fingerprint != inspect_image(other).fingerprint


def test_find_images(make):
    for name in ("b.JPG", "a/z.png", "__MACOSX/b.JPG", "._b.JPG", ".cache/c.jpg", "Thumbs.db", ".DS_Store"):
        make.file(name, "")
    assert find_images(make.root) == [make.root / "a/z.png", make.root / "b.JPG"]


def test_torch_is_not_imported():
    code = "import sys, frcnn.data.summary, frcnn.data.splits; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

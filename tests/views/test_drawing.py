import numpy as np
import pytest
from PIL import Image

from frcnn.views.drawing import class_colour, draw_boxes
from frcnn.views.text import text_strip

BOX = [50, 60, 150, 160]


def draw(boxes, names, scores=None, size=(300, 200), **options):
    scores = None if scores is None else np.array(scores)
    return np.array(draw_boxes(Image.new("RGB", size), np.reshape(boxes, (-1, 4)), names, scores, **options))


def painted(pixels, name):
    return (pixels == class_colour(name)).all(-1)


def test_outline_follows_the_box_and_the_label_sits_on_it():
    pixels = draw([BOX], ["cat"])
    outline = np.zeros((200, 300), bool)
    outline[60:161, 50:151] = True
    outline[62:159, 52:149] = False
    assert (painted(pixels, "cat")[60:] == outline[60:]).all()
    assert painted(pixels, "cat")[45:60, 50].all()
    assert not pixels[:45].any()


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P"])
def test_draws_on_an_rgb_copy(mode):
    image = Image.new(mode, (300, 200))
    assert draw_boxes(image, np.array([BOX]), ["cat"]).getpixel((50, 100)) == class_colour("cat")
    assert not np.array(image).any()


def test_no_boxes_change_nothing():
    assert not draw([], [], []).any()


def test_colour_depends_on_the_name_alone():
    assert painted(draw([[0, 0, 9, 9], BOX], ["ant", "cat"]), "cat")[100, 50]
    assert len({class_colour(f"class {i}") for i in range(80)}) == 80


@pytest.mark.parametrize("names", ["猫 狗", "细 們", "ね こ", "고 양", "é ñ", "ł č", "ğ ő", "ệ ơ", "я ї", "ά ω"])
def test_letters_are_real_glyphs(names):
    """A font draws the same empty box for every letter that it lacks, so the two would be equal."""
    first, second = (text_strip(name, 20, 100, (255, 255, 255), (0, 0, 0)) for name in names.split())
    assert first.getbbox() and second.getbbox()
    assert first != second


def test_two_chinese_names_draw_differently():
    first, second = (~painted(draw([BOX], [name]), name) for name in ("红细胞", "白细胞"))
    assert (first != second).sum() > 20


@pytest.mark.parametrize("box", [[0, 0, 5, 5], [295, 0, 300, 5], [295, 195, 300, 200], [-50, -50, 400, 400]])
def test_a_label_at_the_edge_is_whole(box):
    label = draw([BOX], ["cat"], [0.9])[45:60, 50:]
    label = label[:, painted(label, "cat")[0]]
    windows = np.lib.stride_tricks.sliding_window_view(draw([box], ["cat"], [0.9])[..., 0], label.shape[:2])
    ys, xs = np.nonzero((windows[:, :, 7] == label[7, :, 0]).all(-1))
    assert any((windows[y, x] == label[..., 0]).all() for y, x in zip(ys, xs, strict=True))


def test_the_best_score_keeps_its_label_in_a_pile():
    pile = draw([BOX] * 9, [*"abcdefgh", "best"], np.linspace(0.1, 0.9, 9))
    assert (pile[:60] == draw([BOX], ["best"], [0.9])[:60]).all()


def test_lines_and_text_grow_with_the_image():
    big = painted(draw([np.multiply(BOX, 10)], ["cat"], size=(3000, 2000)), "cat")
    assert big[1000, :1000].sum() == 7
    assert big[:600, 500].sum() == 67


def test_small_objects_get_smaller_text():
    big = painted(draw([[500, 600, 530, 630]], ["cat"], size=(3000, 2000)), "cat")
    assert big[:600, 500].sum() == 20


def test_dashed_box():
    side = painted(draw([BOX], ["cat"], dashed=np.array([True])), "cat")[70:150, 50]
    assert 0.4 < side.mean() < 0.8


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (40, 40), (2000, 3), (3, 2000)])
def test_tiny_images_and_long_names(size):
    assert painted(draw([[0, 0, *size]], ["long\n" * 99], [0.5], size), "long\n" * 99)[-1, -1]

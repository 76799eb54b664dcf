"""A line of text as a small picture, in fonts that pip installs, so that it looks the same on every system."""

import unicodedata
from functools import lru_cache

from font_source_sans_pro import SourceSansProSemibold
from noto_cjk_sans_jp_regular import FONT_PATH as NotoSansCJK
from PIL import Image, ImageDraw, ImageFont

type Colour = tuple[int, int, int]

_load_font = lru_cache(maxsize=16)(ImageFont.truetype)


def text_strip(text: str, size: int, max_width: int, ink: Colour, paper: Colour) -> Image.Image:
    """`size` is the font's, in pixels. Text that is too wide loses its middle: names differ most at their ends."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    # The CJK font has all of Chinese, Japanese and Korean, but lacks letters such as ł, č and ğ.
    wide = any(unicodedata.east_asian_width(letter) in "WFH" for letter in text)
    font = _load_font(str(NotoSansCJK) if wide else SourceSansProSemibold, size)
    margin = size // 4
    shown, kept = text, min(len(text) // 2, max_width // margin)
    while (width := round(font.getlength(shown)) + 2 * margin) > max_width and kept > 0:
        shown, kept = f"{text[:kept]}…{text[-kept:]}", kept - 1
    strip = Image.new("RGB", (min(width, max_width), size + margin), paper)
    ImageDraw.Draw(strip).text((margin, size), shown, ink, font, anchor="ls")
    return strip

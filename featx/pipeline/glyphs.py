"""The demo's generated data: signs in random pose and colour, over parts of two photos."""

import colorsys
import random
import unicodedata
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageStat
from sklearn.datasets import load_sample_images

from featx.report.sheets import font_file

BASE = "ABCDEFGHJKLMNPQRSTUVWXYZ234578#%&?@+=$★●■▲☯♫✂☎✿"
NOVEL = {
    "♠": "spade",
    "♥": "heart",
    "✈": "plane",
    "☂": "umbrella",
    "⚓": "anchor",
    "☀": "sun",
    "♞": "knight",
    "⚑": "flag",
    "☾": "moon",
    "⚡": "bolt",
}
_SIDE, _DRAWN = 48, 96


def generate(folder: Path, seed: int, base_per_class: int, novel_per_class: int) -> None:
    draws = random.Random(seed)
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    fonts = [ImageFont.truetype(font_file(f"DejaVuSans{style}.ttf"), 72) for style in ("", "-Bold")]
    base = {sign: unicodedata.name(sign).lower().replace(" ", "-") for sign in BASE}
    for part, signs, count in (("base", base, base_per_class), ("novel", NOVEL, novel_per_class)):
        for sign, name in signs.items():
            shapes = [_shape(sign, font) for font in fonts]
            (folder / part / name).mkdir(parents=True)
            for number in range(count):
                picture = _picture(draws.choice(shapes), draws.choice(photos), draws)
                picture.save(folder / part / name / f"{number:03}.png", compress_level=1)


def _shape(sign: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    canvas = Image.new("L", (2 * _DRAWN, 2 * _DRAWN))
    ImageDraw.Draw(canvas).text((_DRAWN, _DRAWN), sign, 255, font, anchor="mm")
    return canvas.crop(canvas.getbbox())


def _picture(shape: Image.Image, photo: Image.Image, draws: random.Random) -> Image.Image:
    side = draws.randint(60, 200)
    x, y = draws.randrange(photo.width - side), draws.randrange(photo.height - side)
    picture = photo.resize((_SIDE, _SIDE), Image.Resampling.BOX, (x, y, x + side, y + side))
    shape = shape.rotate(draws.uniform(-25, 25), Image.Resampling.BILINEAR, expand=True)
    scale = draws.uniform(0.62, 0.95) * _SIDE / max(shape.size)
    shape = shape.resize((round(shape.width * scale), round(shape.height * scale)))
    place = draws.randint(0, _SIDE - shape.width), draws.randint(0, _SIDE - shape.height)
    # Light on dark and dark on light, so that every sign can be seen.
    if ImageStat.Stat(picture.convert("L")).mean[0] < 120:
        saturation, value = draws.uniform(0, 0.7), draws.uniform(0.85, 1)
    else:
        saturation, value = draws.uniform(0.3, 1), draws.uniform(0, 0.5)
    red, green, blue = (
        round(255 * v) for v in colorsys.hsv_to_rgb(draws.random(), saturation, value)
    )
    picture.paste((red, green, blue), place, shape)
    return picture

"""Contact sheets: rows of captioned pictures in one PNG or JPEG file."""

import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from featx.console import note, printable
from featx.errors import require_choice
from featx.files import PathLike, output, shipped
from featx.images.formats import own_mark
from featx.report.pictures import pictures
from featx.store import Store

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIDE, _GAP, _CAPTION = 144, 10, 36
_MOST_COLUMNS, _MOST_ROWS = 11, 60


class Words(NamedTuple):
    text: str


class Tile(NamedTuple):
    image: Any
    """A path in the store, anything that decodes, or `Words`."""
    title: str
    detail: str
    lead: bool = False


def check_sheet(file: Path) -> None:
    require_choice("contact sheet format", file.suffix.lower(), _FORMATS)


def save_sheet(store: Store, rows: list[list[Tile]], file: PathLike, overwrite: bool) -> None:
    """A long row wraps onto further lines, under its first tile's neighbour."""
    placed, line = [], 0
    for row in rows:
        for number, tile in enumerate(row):
            down, column = divmod(number - 1, _MOST_COLUMNS - 1) if number else (0, -1)
            placed.append((line + down, column + 1, tile))
        line = placed[-1][0] + 1
    if line > _MOST_ROWS:
        note(f"The sheet shows the first {_MOST_ROWS} of {line:,} rows.")
        placed = [place for place in placed if place[0] < _MOST_ROWS]
    columns = 1 + max((column for _, column, _ in placed), default=0)
    step_x, step_y = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    size = columns * step_x + _GAP, max(1, min(line, _MOST_ROWS)) * step_y + _GAP
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(font_file("DejaVuSans.ttf"), 12)
    shown = [tile.image for _, _, tile in placed if not isinstance(tile.image, Words)]
    made = iter(pictures(store, shown, _SIDE))
    for line, column, tile in placed:
        image = _written(tile.image.text, font) if isinstance(tile.image, Words) else next(made)
        x, y = _GAP + column * step_x, _GAP + line * step_y
        draw.rectangle((x, y, x + _SIDE - 1, y + _SIDE - 1), "#f1f2f4")
        sheet.paste(image, (x + (_SIDE - image.width) // 2, y + (_SIDE - image.height) // 2))
        if tile.lead:
            draw.rectangle((x - 3, y - 3, x + _SIDE + 2, y + _SIDE + 2), outline="#0b66c3", width=3)
        draw.text((x, y + _SIDE + 4), _fitted(tile.title, font, keep_end=False), "#14171a", font)
        draw.text((x, y + _SIDE + 20), _fitted(tile.detail, font, keep_end=True), "#667080", font)
    with output(file, overwrite) as partial:
        sheet.save(
            partial,
            _FORMATS[Path(file).suffix.lower()],
            exif=own_mark(),
            quality=90,
            compress_level=3,
        )
    note(f"Drew {file}.")


def font_file(name: str) -> Path:
    return shipped("matplotlib", "mpl-data", "fonts", "ttf", name)


def _written(text: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("RGB", (_SIDE, _SIDE), "#f1f2f4")
    lines = "\n".join(textwrap.wrap(printable(text), 14, max_lines=6, placeholder="…"))
    ImageDraw.Draw(image).text(
        (_SIDE / 2, _SIDE / 2), lines, "#14171a", font.font_variant(size=16), "mm", align="center"
    )
    return image


def _fitted(text: str, font: ImageFont.FreeTypeFont, *, keep_end: bool) -> str:
    whole = shown = printable(text)
    length = min(len(whole), 50)
    while font.getlength(shown) > _SIDE:
        length -= 1
        shown = f"…{whole[-length:]}" if keep_end else f"{whole[:length]}…"
    return shown

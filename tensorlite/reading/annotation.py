"""A picture of a reading: the page with its boxes, and below it each letter's crop."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tensorlite.datasets.adapting import to_picture
from tensorlite.reading.reader import Reading

WIDTH, TALLEST = 1600, 2400  # of the page as drawn
TILE, CELL_WIDTH, CELL_HEIGHT = 56, 64, 104
SURE_COLOUR, UNSURE_COLOUR, LEFT_OUT_COLOUR = "#00704a", "#c43e00", "#5a6fa8"


def annotate(reading: Reading) -> Image.Image:
    """Draw each letter's box and best guess on the page; unsure letters are orange and have a question mark.

    Marks that were left out are crossed through in blue.
    """
    page = reading.picture
    scale = min(WIDTH / page.width, TALLEST / page.height, 12)
    page = page.resize((max(1, round(page.width * scale)), max(1, round(page.height * scale))))
    cells, row, column = [], -1, 0
    for index, letter in enumerate(reading.letters):
        starts_row = index == 0 or letter.line != reading.letters[index - 1].line or column + 1 == WIDTH // CELL_WIDTH
        row, column = (row + 1, 0) if starts_row else (row, column + 1)
        cells.append((column * CELL_WIDTH + 4, page.height + row * CELL_HEIGHT + 8))

    width = max([page.width, *(x + CELL_WIDTH for x, _ in cells)])
    sheet = Image.new("RGB", (width, page.height + (row + 1) * CELL_HEIGHT), "white")
    sheet.paste(page)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for left, top, right, bottom in (np.multiply(box, scale).tolist() for box in reading.left_out):
        draw.line(
            [(left, top), (right, top), (right, bottom), (left, bottom), (left, top), (right, bottom)], LEFT_OUT_COLOUR
        )
    for letter, (x, y) in zip(reading.letters, cells, strict=True):
        colour, label = (UNSURE_COLOUR, letter.text + "?") if letter.unsure else (SURE_COLOUR, letter.text)
        left, top, right, bottom = (edge * scale for edge in letter.box)
        draw.rectangle((left - 2, top - 2, right + 2, bottom + 2), outline=colour, width=2)
        draw.text((max(2, left), max(0, top - 23)), label, colour, font, stroke_width=2, stroke_fill="white")
        sheet.paste(to_picture(letter.image).resize((TILE, TILE), Image.Resampling.NEAREST), (x, y))
        draw.text((x, y + TILE), f"{label}\n{letter.guesses[0][1]:.0%}", colour, font, spacing=1)
    return sheet

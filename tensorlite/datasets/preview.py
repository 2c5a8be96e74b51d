"""Showing images: as text for a terminal, and as a contact sheet."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from tensorlite.datasets.adapting import resize, to_picture

SHADES = np.array(list(" .:-=+*#%@"))
MOST_COLUMNS = 32
CELL_PIXELS, CAPTION_PIXELS, GAP_PIXELS = 84, 16, 4


def draw(image: np.ndarray) -> str:
    """A uint8 image (C, H, W) in plain characters, one line for two rows of pixels."""
    _, height, width = image.shape
    shrink = min(1, MOST_COLUMNS / max(height, width))
    grey = resize(image[None], (1, max(1, round(height * shrink)), max(1, round(width * shrink))))[0, 0]
    pairs = np.pad(grey, ((0, len(grey) % 2), (0, 0))).reshape(-1, 2, grey.shape[1]).mean(axis=1)
    return "\n".join("".join(line) for line in SHADES[(pairs * len(SHADES) / 256).astype(int)])


def contact_sheet(images: np.ndarray, captions: Sequence[str], columns: int) -> Image.Image:
    """The images, enlarged, in rows of `columns`, each over its caption."""
    width = max(CELL_PIXELS, images.shape[3])
    height = max(1, width * images.shape[2] // images.shape[3])
    across, down = width + GAP_PIXELS, height + CAPTION_PIXELS + GAP_PIXELS
    sheet = Image.new("RGB", (columns * across + GAP_PIXELS, -(-len(images) // columns) * down + GAP_PIXELS), "white")
    for position, (image, caption) in enumerate(zip(images, captions, strict=True)):
        cell = Image.new("RGB", (width, height + CAPTION_PIXELS), "white")
        cell.paste(to_picture(image).resize((width, height), Image.Resampling.NEAREST))
        ImageDraw.Draw(cell).text((2, height), " ".join(caption.split()), "black", font_size=CAPTION_PIXELS - 3)
        sheet.paste(cell, (position % columns * across + GAP_PIXELS, position // columns * down + GAP_PIXELS))
    return sheet

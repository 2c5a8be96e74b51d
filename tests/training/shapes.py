"""Folders of small pictures, each of a class that takes a few steps to learn."""

from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ("across", "down", "slant")
STYLES = {
    "pencil": ((235,) * 3, (40,) * 3),
    "red on yellow": ((250, 235, 90), (200, 20, 20)),
    "chalk": ((30, 70, 50), (240,) * 3),
}


def picture(number, style="pencil", side=10):
    """No two numbers give the same picture."""
    y, x = np.indices((side, side))
    ink = [y == 2 + number % 5, x == 2 + number % 5, x + y == 7 + number % 5][number % 3] & (x % 9 > 0) & (y % 9 > 0)
    grain = (x * 7 + y * 3 + number) * (number + 11) % 997 % 15
    return Image.fromarray((np.array(STYLES[style])[ink.astype(int)] - grain[..., None]).astype(np.uint8))


def write(folder, numbers, style="pencil"):
    """One picture in eleven lies in the wrong folder."""
    for number in numbers:
        path = Path(folder, CLASSES[(number + (number % 11 == 0)) % 3], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(number, style).save(path)

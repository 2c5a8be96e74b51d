"""Cutting the letters out of a page: picture → ink → marks → lines of letters → an image of each."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorlite.datasets.cropping import draw_letter
from tensorlite.datasets.ink import find_ink
from tensorlite.datasets.lines import find_lines, find_spaces, find_tilt
from tensorlite.datasets.marks import Mark, find_marks

WORKING_PIXELS = (120_000, 4_000_000)  # a picture is scaled into this range to find its letters
ICON_SIDE = 32  # a picture no larger than this holds one letter


class Cutting(NamedTuple):
    """A part of a picture, as the network gets it."""

    image: np.ndarray  # uint8 (channels, height, width)
    box: tuple[int, ...]  # left, top, right, bottom; the last two are exclusive
    line: int = 1
    before: str = ""  # the space or line break that precedes it


def cut_letters(picture: Image.Image, shape: tuple[int, ...], single: bool) -> list[Cutting]:
    """The letters in reading order. With `single`, all of the ink is one letter."""
    pixels = picture.width * picture.height
    scale = math.sqrt(np.clip(pixels, *WORKING_PIXELS) / pixels)
    grey = picture.convert("L").resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))
    marks, size = find_marks(find_ink(grey))
    if not marks:
        return []
    single = single or max(picture.size) <= ICON_SIDE
    tilt = 0.0 if single else find_tilt(marks, size)
    lines = find_lines([mark.turned(tilt) for mark in marks], size)
    if not lines:
        return []
    if single:
        first, *others = (mark for line in lines for mark in line)
        lines = [[sum(others, first)]]
        size = lines[0][0].size
    cuttings, spaces = [], iter(find_spaces(lines, size))
    for number, line in enumerate(lines, 1):
        for position, mark in enumerate(each.turned(-tilt) for each in line):
            before = " " * next(spaces) if position else "\n" * (number > 1)
            cuttings.append(Cutting(draw_letter(mark, size, tilt, shape), _box(mark, scale, picture), number, before))
    return cuttings


def _box(mark: Mark, scale: float, picture: Image.Image) -> tuple[int, ...]:
    edges = (np.array([mark.left, mark.top, mark.right, mark.bottom]) + 0.5) / scale
    return tuple((edges + np.array([-0.5, -0.5, 0.5, 0.5])).round().clip(0, picture.size * 2).astype(int).tolist())

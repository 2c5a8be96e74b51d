"""A page: picture → ink → level marks; and from those the box and the image of a letter."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorlite.segmentation.cropping import draw_letter
from tensorlite.segmentation.ink import find_ink
from tensorlite.segmentation.letters import find_letters, find_spaces
from tensorlite.segmentation.lines import find_tilt
from tensorlite.segmentation.marks import Mark, find_marks

WORKING_PIXELS = (120_000, 4_000_000)  # a picture is scaled into this range to find its letters
ICON_SIDE = 32  # a picture no larger than this holds one letter


class Cutting(NamedTuple):
    """A part of a picture, as the network gets it."""

    image: np.ndarray  # uint8 (channels, height, width)
    box: tuple[int, ...]  # left, top, right, bottom; the last two are exclusive
    line: int = 1
    before: str = ""  # the space or line break that precedes it


@dataclass
class Page:
    """The ink of a picture. It is level, and in working pixels."""

    marks: list[Mark]
    size: float  # of a typical letter
    tilt: float
    scale: float  # working pixels for each of the picture's
    frame: tuple[int, int]  # the picture's width and height
    shape: tuple[int, ...]  # of the network's images
    single: bool
    transposed: bool  # whether the picture was transposed first; boxes are those of the original

    def draw(self, mark: Mark) -> np.ndarray:
        """The network's image of a mark, without its dots."""
        return draw_letter(mark.turned(-self.tilt), self.size, self.tilt, self.shape)

    def box(self, mark: Mark) -> tuple[int, ...]:
        mark = mark.with_dots().turned(-self.tilt)
        edges = (np.array([mark.left, mark.top, mark.right, mark.bottom]) + 0.5) / self.scale
        edges = (edges + np.array([-0.5, -0.5, 0.5, 0.5])).round().clip(0, self.frame * 2).astype(int)
        return tuple(edges[[1, 0, 3, 2] if self.transposed else slice(4)].tolist())

    def places(self) -> list[tuple[Mark, int, str]]:
        """The letters by their ink alone."""
        lines = [[mark] for mark in self.marks] if self.single else find_letters(self.marks, self.size)
        return in_reading_order(lines, find_spaces(lines, self.size))

    def cuttings(self) -> list[Cutting]:
        return [Cutting(self.draw(mark.with_dots()), self.box(mark), line, gap) for mark, line, gap in self.places()]


def in_reading_order(lines: list[list[Mark]], spaces: list[bool]) -> list[tuple[Mark, int, str]]:
    """Each mark, its line's number, and the space or line break before it. `spaces` has one for each two neighbours."""
    between = iter(spaces)
    return [
        (mark, number, " " * next(between) if position else "\n" * (number > 1))
        for number, line in enumerate(lines, 1)
        for position, mark in enumerate(line)
    ]


def find_page(picture: Image.Image, shape: tuple[int, ...], single: bool, transposed: bool) -> Page:
    """With `single`, all of the ink is one letter."""
    pixels = picture.width * picture.height
    scale = math.sqrt(np.clip(pixels, *WORKING_PIXELS) / pixels)
    grey = picture.convert("L").resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))
    marks, size = find_marks(find_ink(grey))
    single = single or max(picture.size) <= ICON_SIDE
    tilt = 0.0 if single or not marks else find_tilt(marks, size)
    marks = [mark.turned(tilt) for mark in marks]
    if single and (marks := [mark for line in find_letters(marks, size) for mark in line]):
        marks = [sum(marks[1:], marks[0])]
        size = marks[0].with_dots().size
    return Page(marks, size, tilt, scale, picture.size, shape, single, transposed)

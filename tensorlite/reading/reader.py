"""The whole way: picture → ink → marks → lines of letters → the network's guesses → text."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tensorlite.datasets.pictures import open_picture
from tensorlite.errors import DataError, UsageError
from tensorlite.reading.cropping import draw_letter
from tensorlite.reading.ink import find_ink
from tensorlite.reading.layout import find_lines, find_spaces, find_tilt
from tensorlite.reading.marks import Mark, find_marks

if TYPE_CHECKING:
    from tensorlite.training.predictor import Predictor

SURE = 0.8  # a best guess below this probability is marked
WORKING_PIXELS = (120_000, 4_000_000)  # a picture is scaled into this range to find its letters
ICON_SIDE = 32  # a picture no larger than this holds one letter


@dataclass(frozen=True)
class Letter:
    """One letter of a picture."""

    guesses: tuple[tuple[str, float], ...]  # the three likeliest classes with their probabilities, best first
    box: tuple[int, ...]  # left, top, right, bottom, in pixels of the upright picture; the last two are exclusive
    line: int  # from 1
    image: np.ndarray = field(repr=False, compare=False)  # what the network saw: uint8 (channels, height, width)

    @property
    def text(self) -> str:
        return self.guesses[0][0]

    @property
    def unsure(self) -> bool:
        return self.guesses[0][1] < SURE


@dataclass(frozen=True)
class Reading:
    """A picture's text, with spaces and line breaks, and its letters in the same order."""

    text: str
    letters: tuple[Letter, ...]
    picture: Image.Image = field(repr=False, compare=False)  # upright, as the boxes are


def read_image(path: str | Path, predictor: "Predictor", *, single: bool = False) -> Reading:
    """Read the letters in a picture file. With `single`, all of its ink is one letter. Raises DataError."""
    if len(predictor.image_shape) != 3 or not predictor.classes:
        raise UsageError("this model was not trained on images of named classes; choose one that was")
    picture = open_picture(path)
    pixels = picture.width * picture.height
    scale = math.sqrt(np.clip(pixels, *WORKING_PIXELS) / pixels)
    grey = picture.convert("L").resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))
    try:
        marks, size = find_marks(find_ink(grey))
    except DataError as error:
        raise DataError(f"cannot read {path}: {error}") from None
    if not marks:
        return Reading("", (), picture)

    single = single or max(picture.size) <= ICON_SIDE
    tilt = 0.0 if single else find_tilt(marks, size)
    lines = find_lines([mark.turned(tilt) for mark in marks], size)
    if not lines:
        return Reading("", (), picture)
    if single:
        first, *others = (mark for line in lines for mark in line)
        lines = [[sum(others, first)]]
        size = lines[0][0].size
    placed = [(number, mark.turned(-tilt)) for number, line in enumerate(lines, 1) for mark in line]
    images = np.stack([draw_letter(mark, size, tilt, predictor.image_shape) for _, mark in placed])

    letters: list[Letter] = []
    text, spaces = "", iter(find_spaces(lines, size))
    for (line, mark), image, chances in zip(placed, images, predictor.probabilities(images), strict=True):
        guesses = tuple((predictor.classes[index], float(chances[index])) for index in np.argsort(-chances)[:3])
        if letters:
            text += "\n" if line != letters[-1].line else " " * next(spaces)
        letters.append(Letter(guesses, _box(mark, scale, picture), line, image))
        text += letters[-1].text
    return Reading(text, tuple(letters), picture)


def _box(mark: Mark, scale: float, picture: Image.Image) -> tuple[int, ...]:
    edges = (np.array([mark.left, mark.top, mark.right, mark.bottom]) + 0.5) / scale
    return tuple((edges + np.array([-0.5, -0.5, 0.5, 0.5])).round().clip(0, picture.size * 2).astype(int).tolist())

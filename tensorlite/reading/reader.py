"""From pictures to text: each is cut up as the model's preparation says, and the network guesses at the parts."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tensorlite.datasets import Preparation
from tensorlite.datasets.adapting import to_picture
from tensorlite.datasets.files import File
from tensorlite.datasets.letters import Cutting
from tensorlite.datasets.photographs import open_any
from tensorlite.errors import DataError, UsageError

if TYPE_CHECKING:
    from tensorlite.training.predictor import Predictor

SURE = 0.8  # a best guess below this probability is marked
BATCH, BATCH_PIXELS = 1024, 20_000_000  # the most pictures that wait for the network together

Source = str | Path | File | Image.Image


@dataclass(frozen=True)
class Letter:
    """One letter of a picture, or all of a picture that is taken whole."""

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
    whole: bool = False  # then `text` is the name of its class, and it is its own one letter


def read_image(path: Source, predictor: "Predictor", *, single: bool = False) -> Reading:
    """Read the letters in a picture, or name its class. With `single`, all of its ink is one letter."""
    (reading,) = read_images([path], predictor, single=single)
    if isinstance(reading, DataError):
        raise reading
    return reading


def read_images(
    sources: Iterable[Source], predictor: "Predictor", *, single: bool = False
) -> Iterator[Reading | DataError]:
    """As `read_image`, but faster for many. A picture that cannot be read gives its error, and the rest go on."""
    preparation = preparation_for_reading(predictor)
    preparation = replace(preparation, single=single or preparation.single)
    batch: list[tuple[Image.Image, list[Cutting]] | DataError] = []
    pixels = 0
    for source in sources:
        try:
            picture = open_any(source)
            pixels += picture.width * picture.height
            batch.append((picture, _cut(source, picture, preparation)))
        except DataError as error:
            batch.append(error)
        if len(batch) == BATCH or pixels > BATCH_PIXELS:
            yield from _guess(batch, predictor, not preparation.find_letters)
            batch, pixels = [], 0
    yield from _guess(batch, predictor, not preparation.find_letters)


def read_rows(images: np.ndarray, predictor: "Predictor") -> Iterator[Reading | DataError]:
    """The class of each of a data set's images, which need no preparing."""
    box = (0, 0, *images.shape[:1:-1])
    for start in range(0, len(images), BATCH):
        batch = [(to_picture(image), [Cutting(image, box)]) for image in images[start : start + BATCH]]
        yield from _guess([*batch], predictor, whole=True)


def preparation_for_reading(predictor: "Predictor") -> Preparation:
    """Anything with `image_shape`, `classes` and `probabilities` serves as a predictor of letters."""
    if len(predictor.image_shape) != 3 or not predictor.classes:
        raise UsageError("this model was not trained on images of named classes; choose one that was")
    return getattr(predictor, "preparation", None) or Preparation.unrecorded(predictor.image_shape)


def _cut(source: Source, picture: Image.Image, preparation: Preparation) -> list[Cutting]:
    try:
        return preparation.cut(picture)
    except DataError as error:
        raise DataError(f"cannot read {source}: {error}") from None


def _guess(
    batch: list[tuple[Image.Image, list[Cutting]] | DataError], predictor: "Predictor", whole: bool
) -> Iterator[Reading | DataError]:
    images = [cutting.image for each in batch if not isinstance(each, DataError) for cutting in each[1]]
    rows = iter(predictor.probabilities(np.stack(images)) if images else ())
    for each in batch:
        if isinstance(each, DataError):
            yield each
            continue
        (picture, cuttings), letters, text = each, [], ""
        for cutting, chances in zip(cuttings, itertools.islice(rows, len(cuttings)), strict=True):
            best = np.argsort(-chances, kind="stable")[:3]
            guesses = tuple((predictor.classes[index], float(chances[index])) for index in best)
            letters.append(Letter(guesses, cutting.box, cutting.line, cutting.image))
            text += cutting.before + letters[-1].text
        yield Reading(text, tuple(letters), picture, whole)

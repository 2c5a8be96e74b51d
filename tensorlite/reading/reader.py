"""From pictures to text: each is cut up as the model's preparation says, and the network guesses at the parts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tensorlite.datasets import Preparation
from tensorlite.datasets.adapting import to_picture
from tensorlite.datasets.files import File
from tensorlite.datasets.formats.picture_files import open_any
from tensorlite.errors import DataError, UsageError
from tensorlite.reading.choosing import Viewer, choose_letters
from tensorlite.reading.judging import judge
from tensorlite.reading.neighbours import in_context
from tensorlite.segmentation.page import Cutting, Page

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

SURE = 0.8  # a best guess below this probability is marked
BATCH, BATCH_PIXELS = 1024, 20_000_000  # the most pictures that wait for the network together

PictureSource = str | Path | File | Image.Image
Surveyed = tuple[Image.Image, Page | Cutting] | DataError


@dataclass(frozen=True)
class Letter:
    """One letter of a picture, or all of a picture that is taken whole."""

    guesses: tuple[tuple[str, float], ...]  # the three likeliest classes with their probabilities, best first
    box: tuple[int, ...]  # left, top, right, bottom, in pixels of the upright picture; the last two are exclusive
    line: int  # from 1
    image: np.ndarray = field(repr=False, compare=False)  # what the network saw: uint8 (channels, height, width)
    accented: np.ndarray | None = field(default=None, repr=False, compare=False)  # likewise, with any dots or accent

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


def read_image(path: PictureSource, predictor: "Predictor", *, single: bool = False) -> Reading:
    """Read the letters in a picture, or name its class. With `single`, all of its ink is one letter."""
    (reading,) = read_images([path], predictor, single=single)
    if isinstance(reading, DataError):
        raise reading
    return reading


def read_images(
    sources: Iterable[PictureSource], predictor: "Predictor", *, single: bool = False
) -> Iterator[Reading | DataError]:
    """As `read_image`, but faster for many. A picture that cannot be read gives its error, and the rest go on."""
    preparation = preparation_for_reading(predictor)
    preparation = replace(preparation, single=single or preparation.single)
    batch: list[Surveyed] = []
    pixels = 0
    for source in sources:
        try:
            picture = open_any(source)
            pixels += picture.width * picture.height
            batch.append((picture, _survey(source, picture, preparation)))
        except DataError as error:
            batch.append(error)
        if len(batch) == BATCH or pixels > BATCH_PIXELS:
            yield from _guess(batch, predictor, preparation.whole)
            batch, pixels = [], 0
    yield from _guess(batch, predictor, preparation.whole)


def read_rows(images: np.ndarray, predictor: "Predictor") -> Iterator[Reading | DataError]:
    """The class of each of a data set's images, which need no preparing."""
    box = (0, 0, *images.shape[:1:-1])
    for start in range(0, len(images), BATCH):
        batch = [(to_picture(image), Cutting(image, box)) for image in images[start : start + BATCH]]
        yield from _guess([*batch], predictor, whole=True)


def preparation_for_reading(predictor: "Predictor") -> Preparation:
    """Anything with `image_shape`, `classes` and `probabilities` serves as a predictor of letters."""
    if len(predictor.image_shape) != 3 or not predictor.classes:
        raise UsageError("this model was not trained on images of named classes; choose one that was")
    return getattr(predictor, "preparation", None) or Preparation.for_letters(predictor.image_shape, redraw=True)


def _survey(source: PictureSource, picture: Image.Image, preparation: Preparation) -> Page | Cutting:
    try:
        return preparation.survey(picture)
    except DataError as error:
        raise DataError(f"cannot read {source}: {error}") from None


def _guess(batch: list[Surveyed], predictor: "Predictor", whole: bool) -> Iterator[Reading | DataError]:
    found = [each[1] for each in batch if not isinstance(each, DataError)]
    images, viewer = [each.image for each in found if isinstance(each, Cutting)], Viewer(predictor)
    rows = iter(judge(predictor, np.stack(images))[0] if images else ())
    viewer.look((page, mark) for page in found if isinstance(page, Page) for line in page.lines for mark in line)
    for each in batch:
        if isinstance(each, DataError):
            yield each
        elif isinstance(part := each[1], Page):
            yield _read_page(each[0], choose_letters(part, viewer), viewer)
        else:
            letter = Letter(_guesses(next(rows), predictor), part.box, 1, part.image, part.image)
            yield Reading(letter.text, (letter,), each[0], whole)


def _read_page(picture: Image.Image, page: Page, viewer: Viewer) -> Reading:
    if not (places := page.places()):
        return Reading("", (), picture)
    views, breaks = [viewer[mark] for mark, _, _ in places], [before for _, _, before in places]
    rows = in_context(page.lines, breaks, np.array([view.chances for view in views]), tuple(viewer.predictor.classes))
    letters, text = [], ""
    for (mark, line, before), view, chances in zip(places, views, rows, strict=True):
        guesses = _guesses(chances * (1 - view.clutter), viewer.predictor)
        letters.append(Letter(guesses, page.box(mark), line, view.image, view.accented))
        text += before + letters[-1].text
    return Reading(text, tuple(letters), picture)


def _guesses(chances: np.ndarray, predictor: "Predictor") -> tuple[tuple[str, float], ...]:
    return tuple((predictor.classes[index], float(chances[index])) for index in np.argsort(-chances, kind="stable")[:3])

"""From a page's marks to its characters: lines are read, clutter is taken out, and neighbours settle the doubts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorlite.reading.alphabet import CHARACTERS, STOPS, limited
from tensorlite.reading.boxing import with_ink
from tensorlite.reading.judging import knows_clutter
from tensorlite.reading.language import SEQUENCES, in_context
from tensorlite.reading.naming import by_height, crop_opinions, names_of, shared_out, suits_lines, together
from tensorlite.reading.sifting import clutter, texture
from tensorlite.reading.spotting import PRESENT, Spot, line_reader, spot_lines, spot_one
from tensorlite.segmentation.lines import find_lines, is_body
from tensorlite.segmentation.marks import Mark
from tensorlite.segmentation.page import ICON_SIDE, Page, in_reading_order

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

KEPT = 0.9  # no word makes a character go that is so likely


class Character(NamedTuple):
    mark: Mark
    line: int  # from 1
    before: str  # the space or line break that precedes it
    chances: np.ndarray  # of each of the model's `names_of`
    bare: np.ndarray  # its crop, without the dots above it
    dotted: np.ndarray


def transcribe(page: Page, predictor: "Predictor", kept: np.ndarray) -> tuple[list[Character], list[Mark]]:
    """The characters, of the names that are `kept`; and the marks of a letter's size that were left out."""
    names, spots, left_out = names_of(predictor), list[Spot](), list[Mark]()
    if not page.marks or not (knows_clutter(predictor) if page.single else suits_lines(predictor)):
        places = page.places()
    else:
        stops = {name for name, wanted in zip(names, kept, strict=True) if wanted and name in STOPS}
        lines, left_out = ([[spot_one(page.marks[0])]], []) if page.single else _spotted(page, stops)
        spots = [spot for line in lines for spot in line]
        spaces = [spot.space > PRESENT for line in lines for spot in line[1:]]
        places = in_reading_order([[spot.ink for spot in line] for line in lines], spaces)
    if not places:
        return [], left_out
    marks, starts = [mark for mark, _, _ in places], [at for at, place in enumerate(places) if place[2] or not at]
    bare = np.stack([page.draw(mark) for mark in marks])
    dotted = np.stack([page.draw(mark.with_dots()) if mark.dots else bare[at] for at, mark in enumerate(marks)])
    chances = crop_opinions(predictor, bare, dotted, np.array([len(mark.dots) for mark in marks]))
    seen = np.array([spot.chances for spot in spots])
    if not spots:
        chances = limited(chances, names, kept)
    elif not knows_clutter(predictor):
        chances = limited(shared_out(_revised(seen, starts, CHARACTERS), chances, predictor), names, kept)
    else:
        chances = limited(by_height(together(seen, chances, predictor), names, marks), names, kept)
        taught = chances[:, len(CHARACTERS) :].sum(axis=1)  # the line network may well doubt that these are characters
        sure = chances.sum(axis=1) * np.maximum([spot.presence for spot in spots], taught)
        chances = sure[:, None] * (_revised(chances, starts, names) if len(spots) > 1 else _alone(chances, names, page))
    return [Character(*place, *rest) for place, *rest in zip(places, chances, bare, dotted, strict=True)], left_out


def _spotted(page: Page, stops: set[str]) -> tuple[list[list[Spot]], list[Mark]]:
    """Each line's characters with their ink, of the STOPS only those given; and the clutter of a letter's size."""
    unwanted = texture(page.marks)
    marks = [mark for mark in page.marks if mark not in unwanted]
    for _ in range(2):  # clutter leads lines astray, so the rest is read again without it
        lines = find_lines(marks, page.size)
        spots = spot_lines(lines, page.size)
        if not (more := clutter(lines, spots, page.size)):
            break
        unwanted |= more
        marks = [mark for line in lines for mark in line if mark not in unwanted]
    found = []
    for line, own in zip(lines, _present(spots), strict=True):
        own = [spot for spot in with_ink(own, line, page.size) if not _within(spot, unwanted.intersection(line))]
        names = [CHARACTERS[spot.chances.argmax()] for spot in own]
        if not all(name in STOPS for name in names):
            found.append(_without(own, [name in STOPS and name not in stops for name in names]))
    return found, sorted((mark for mark in unwanted if is_body(mark, page.size)), key=lambda mark: (mark.y, mark.x))


def _within(spot: Spot, marks: set[Mark]) -> bool:
    return any(mark.left <= spot.ink.x <= mark.right and mark.top <= spot.ink.y <= mark.bottom for mark in marks)


def _present(lines: list[list[Spot]]) -> list[list[Spot]]:
    """Without the spots at which, given their words, there is no character."""
    spots = [spot for line in lines for spot in line]
    if not spots:
        return lines
    ends = [0, *accumulate(map(len, lines))]
    starts = [at for at, spot in enumerate(spots) if at in ends or spot.space > PRESENT]
    presence = np.array([[1.0 if spot.forced or spot.presence > KEPT else spot.presence] for spot in spots])
    chances = np.hstack([presence * [spot.chances for spot in spots], 1 - presence])
    absent = np.concatenate(in_context(np.split(chances, starts[1:]), CHARACTERS, _sequences()))[:, -1] > PRESENT
    return [_without(line, absent[start:stop]) for line, (start, stop) in zip(lines, pairwise(ends), strict=True)]


def _without(spots: list[Spot], gone: Sequence[bool] | np.ndarray) -> list[Spot]:
    """A space before one that goes is passed on."""
    left, space = [], 0.0
    for spot, goes in zip(spots, gone, strict=True):
        space = 1 - (1 - space) * (1 - spot.space)
        if not goes:
            left.append(replace(spot, space=space))
            space = 0.0
    return left


def _revised(chances: np.ndarray, starts: list[int], names: tuple[str, ...]) -> np.ndarray:
    words = np.split(np.pad(chances, ((0, 0), (0, 1))), starts[1:])
    return np.concatenate(in_context(words, names, _sequences()))[:, :-1]


def _alone(chances: np.ndarray, names: tuple[str, ...], page: Page) -> np.ndarray:
    """With no neighbours to ask, a letter is far likelier than its look-alikes if the picture is a data set's image."""
    others = 0.1 if max(page.frame) <= ICON_SIDE else 1.0
    weighted = chances * [1 if name.isalpha() or name not in CHARACTERS else others for name in names]
    return np.asarray(weighted / weighted.sum())


def _sequences() -> np.ndarray:
    return line_reader().state.extras[SEQUENCES]

"""Pairing the letters found on photos with the text that they are said to show, and finding where the two part."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.reading.alphabet import base_letter

SMALL = ".,:;…'\"‘’‚“”„`´-–—_"  # punctuation that the reader may leave out, and that is never learnt
# Costs, as negative log-probabilities. A hand may be far from what the model knows, so a misreading is never dear.
MISREAD, UNKNOWN, UNPAIRED, LINE_BREAK = 3.0, 1.5, 4.0, 1.0
PLAUSIBLE = 0.05  # the model sees a letter in a crop if it gives it this probability


class Character(NamedTuple):
    name: str
    starts_line: bool


class FoundLetter(NamedTuple):
    """A letter on a photo."""

    crop: np.ndarray
    accented: np.ndarray  # the crop with whatever stands over the letter
    chances: np.ndarray  # of the model's classes
    photo: str
    line: int
    box: tuple[int, ...]
    starts_line: bool


@dataclass(frozen=True)
class Pairing:
    pairs: list[tuple[FoundLetter, str]]
    mismatches: list[str]  # a sentence for each stretch where the counts differ; its letters are in no pair
    cost: float


def symbols_of(text: str, classes: Sequence[str]) -> list[Character]:
    """The characters with their accents, without white space, and in the case of the classes or else in lower case."""
    spelling = {name.lower(): name for name in classes}
    symbols: list[Character] = []
    for line in re.sub(r"\\[nr]", "\n", unicodedata.normalize("NFC", text)).splitlines():  # as a shell leaves "\n"
        names: list[str] = []
        for character in line:
            kind = unicodedata.category(character)
            if kind == "Cs" or character == "\ufffd":
                raise UsageError("the text holds bytes that are not UTF-8; save or type it again")
            if kind[0] == "M" and names:
                names[-1] += character
            elif kind[0] not in "ZC":
                names.append(character)
        names = [name if name in classes else spelling.get(name.lower(), name.lower()) for name in names]
        symbols += [Character(name, not at) for at, name in enumerate(names)]
    if all(symbol.name in SMALL for symbol in symbols):
        raise UsageError("the text holds no letters; give what the photos say, such as --text abcdefg")
    return symbols


def pair(found: Sequence[FoundLetter], symbols: Sequence[Character], classes: Sequence[str]) -> Pairing:
    """Align the two by what the model sees, so that a missing letter and an extra one do not shift those between."""
    column = {name: at for at, name in enumerate(classes)}
    columns = np.array([column.get(each.name, column.get(base_letter(each.name), -1)) for each in symbols])
    chances = np.array([each.chances for each in found]).reshape(len(found), len(classes))[:, columns]
    seen, small = (chances > PLAUSIBLE) & (columns >= 0), np.array([each.name in SMALL for each in symbols])
    costs = np.where(columns < 0, np.where(small, MISREAD, UNKNOWN), -np.log(chances.clip(np.exp(-MISREAD))))
    starts = [[each.starts_line for each in side] for side in (found, symbols)]
    costs += LINE_BREAK * np.outer(np.logical_not(starts[0]), starts[1])
    steps, cost = _align(costs, np.where(small, 0, UNPAIRED))
    steps = [(row, at) for row, at in steps if at is None or not small[at]]
    pairs: list[tuple[FoundLetter, str]] = []
    mismatches = []
    for _, run in itertools.groupby(steps, lambda step: None not in step and bool(seen[step])):
        stretch = list(run)
        rows, places = ([index for index in side if index is not None] for side in zip(*stretch, strict=True))
        if len(rows) == len(places) == len(stretch):
            pairs += [(found[row], symbols[at].name) for row, at in zip(rows, places, strict=True)]
        else:
            said, read = "".join(symbols[at].name for at in places), [found[row] for row in rows]
            mismatches.append(_describe(said, read, pairs, classes))
    return Pairing(pairs, mismatches, cost)


def _align(costs: np.ndarray, skips: np.ndarray) -> tuple[list[tuple[int | None, int | None]], float]:
    """The cheapest way through rows and columns in order (Needleman and Wunsch), and its cost. None is a gap."""
    costs, skipped = np.rint(100 * costs), np.cumsum([0, *100 * skips])  # whole numbers, so that sums are exact
    totals = [skipped]
    for each in costs:
        best = totals[-1] + 100 * UNPAIRED
        best[1:] = np.minimum(best[1:], totals[-1][:-1] + each)
        totals.append(np.minimum.accumulate(best - skipped) + skipped)
    steps: list[tuple[int | None, int | None]] = []
    row, at = costs.shape
    while row or at:
        paired = bool(row and at and totals[row][at] == totals[row - 1][at - 1] + costs[row - 1, at - 1])
        up = paired or bool(row and totals[row][at] == totals[row - 1][at] + 100 * UNPAIRED)
        left = paired or not up
        row, at = row - up, at - left
        steps.append((row if up else None, at if left else None))
    return steps[::-1], float(totals[-1][-1]) / 100


def _describe(said: str, read: list[FoundLetter], before: list[tuple[FoundLetter, str]], classes: Sequence[str]) -> str:
    def counted(letters: str, count: int) -> str:
        return f'{count} ("{letters[:40]}{"…" * (len(letters) > 40)}")' if count else "none"

    place = "at the start"
    if before:
        place = f'after "{"".join(name for _, name in before[-5:])}"'
    if near := (read[0] if read else before[-1][0] if before else None):
        place = f"{near.photo}, line {near.line}, near x={near.box[0 if read else 2]}, y={near.box[1]}, {place}"
    guesses = "".join(classes[int(each.chances.argmax())] for each in read)
    return f"{place}: the text has {counted(said, len(said))} and the photo has {counted(guesses, len(read))}"

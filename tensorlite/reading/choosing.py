"""Letting the model decide what the letters are: which marks to cut, which to join, and which to leave out."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorlite.reading.judging import judge
from tensorlite.reading.neighbours import is_slender
from tensorlite.segmentation.cuts import find_parts, with_shared_ink
from tensorlite.segmentation.lines import follow_lines
from tensorlite.segmentation.marks import Mark
from tensorlite.segmentation.page import Page

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

# Costs are negative log-probabilities.
CUT, ROOMY = 1.0, 5.0  # of a cut; and more for each letter's size of usual gap
JOIN, FREE_GAP = 2.5, 0.5  # of a join, for each usual gap that it bridges beyond this share of one
OVERWIDE = 8.0  # times the squared log of how much wider a mark is than its letter may be
WIDE, NARROW = 1.55, 1.05  # the most width for its height: of m, w and taught signs; of other letters
CLUTTER = 1.5  # times the cost of not being clutter
LONE, MOST_DOUBT, DROPPED = 2.5, 3.5, 4.5  # of standing alone; doubt counts up to this; a mark with this sum is dropped
UNLIKE = 1.0  # the least oddness of a hole
MOST_TRIED = 1500  # crops of a page's cuts and joins


class Glimpse(NamedTuple):
    """What the model makes of a mark."""

    chances: np.ndarray  # of each class, if it is a letter
    clutter: float  # the probability that it is none
    image: np.ndarray
    accented: np.ndarray  # the image with the dots


class Span(NamedTuple):
    """A possible letter, between two places on its line. A place is the number of a mark, and of a slice of it."""

    start: tuple[int, int]
    stop: tuple[int, int]
    mark: Mark
    cost: float


class Viewer(dict[Mark, Glimpse]):
    """The views of marks. They are asked for in batches."""

    def __init__(self, predictor: "Predictor") -> None:
        self.predictor, classes = predictor, predictor.classes
        self.strokes = np.isin(classes, list("iIl1"))
        self.wide = np.array([name not in "abcdefghijklnopqrstuvxyz" for name in map(str.lower, classes)])
        self.marked = np.array([not (name.isascii() and name.isalnum()) for name in classes])  # its dots are part of it

    def look(self, marks: Iterable[tuple[Page, Mark]]) -> None:
        crops = {mark: [page.draw(each) for each in dict.fromkeys([mark, mark.with_dots()])] for page, mark in marks}
        if not crops:
            return
        answers = zip(*judge(self.predictor, np.stack([each for pair in crops.values() for each in pair])), strict=True)
        for mark, images in crops.items():
            chances, clutter = next(answers)
            if is_slender(mark) and self.strokes.any():  # nothing in a plain stroke says which of them it is
                chances = np.where(self.strokes, 0.3 * chances + 0.7 * chances[self.strokes].mean(), chances)
            shown = images[0]
            if mark.dots:
                dotted, dotted_clutter = next(answers)
                if len(mark.dots) == 1:  # it may as well be a piece of the letter
                    chances, clutter = (chances + dotted) / 2, min(clutter, dotted_clutter)
                plain = chances * ~self.marked
                chances = dotted * self.marked + plain / max(plain.sum(), 1e-9) * dotted[~self.marked].sum()
                shown = images[len(mark.dots) == 1 or bool(self.marked.any())]
            self[mark] = Glimpse(chances, float(clutter), shown, images[-1])

    def doubt(self, mark: Mark, size: float) -> float:
        """The cost of taking a mark for one letter."""
        view = self[mark]
        widest = np.where(self.wide, WIDE, NARROW) * max(mark.height, 0.6 * size)
        fitting = view.chances * np.exp(-OVERWIDE * np.log(mark.width / widest).clip(0) ** 2)
        best = max(fitting.max(), fitting[self.strokes].sum())
        return float(-np.log(best * max(1 - view.clutter, 1e-3) ** CLUTTER + 1e-12))


def choose_letters(page: Page, viewer: Viewer) -> Page:
    """The page with the likeliest letters that its ink can make. The viewer has seen its marks."""
    if page.single or not page.lines:
        return page
    gaps = [[left.distance(right) / page.size for left, right in pairwise(line)] for line in page.lines]
    every = [gap for line in gaps for gap in line]
    usual = float(np.clip(np.quantile(every, 0.4), 0.08, 0.6)) if len(every) > 1 else 0.25
    tried = [
        [*_joins(line, np.divide(between, usual), page.size, viewer), *_cuts(line, usual, page.size, viewer)]
        for line, between in zip(page.lines, gaps, strict=True)
    ]
    spans = [span for line in tried for span in line]
    viewer.look((page, span.mark) for span in spans[:MOST_TRIED])
    lines = [_cheapest(line, spans, page.size, viewer) for line, spans in zip(page.lines, tried, strict=True)]
    letters = _without_clutter(lines, page.size, viewer)
    return replace(page, lines=follow_lines(letters, page.size))  # anew, since clutter leads lines astray


def _cuts(line: list[Mark], usual_gap: float, size: float, viewer: Viewer) -> Iterable[Span]:
    """Runs of the slices of doubtful marks. Letters seldom touch where the others stand far apart."""
    cost = CUT + ROOMY * usual_gap
    for number, mark in enumerate(line):
        if mark.width < size / 2 or mark.oddness > 3 or viewer.doubt(mark, size) < cost:
            continue
        parts = find_parts(mark, size)
        for first in range(len(parts)):
            for last in range(first + 1, len(parts) + (first > 0)):
                piece = sum(parts[first + 1 : last], parts[first])
                if piece.width > 1.7 * max(size, piece.height):
                    break
                if piece.height > 0.4 * size:
                    stop = (number, last) if last < len(parts) else (number + 1, 0)
                    yield Span((number, first), stop, with_shared_ink(piece, mark), cost if first else 0)


def _joins(line: list[Mark], gaps: np.ndarray, size: float, viewer: Viewer) -> Iterable[Span]:
    """Two or three neighbours that are closer than letters usually are, which is 1 in `gaps`."""
    for first in range(len(line)):
        for last in range(first + 2, min(first + 3, len(line)) + 1):
            marks, between = line[first:last], gaps[first : last - 1]
            cost = float((JOIN * (between - FREE_GAP)).sum())
            if cost < sum(viewer.doubt(mark, size) for mark in marks):
                joined = sum(marks[1:], marks[0])
                if joined.width < 1.4 * max(size, joined.height) and between.max() < 1:
                    yield Span((first, 0), (last, 0), joined, cost)


def _cheapest(line: list[Mark], tried: list[Span], size: float, viewer: Viewer) -> list[Mark]:
    spans = [Span((number, 0), (number + 1, 0), mark, 0) for number, mark in enumerate(line)]
    best: dict[tuple[int, int], tuple[float, list[Mark]]] = {(0, 0): (0, [])}
    for span in sorted(spans + tried, key=lambda span: span.start):
        if span.start in best and span.mark in viewer:
            cost = best[span.start][0] + span.cost + viewer.doubt(span.mark, size)
            if span.stop not in best or cost < best[span.stop][0]:
                best[span.stop] = cost, [*best[span.start][1], span.mark]
    return best[len(line), 0][1]


def _holes(marks: list[Mark], size: float) -> set[Mark]:
    """Punched holes, whose shadows look like c or o: bold, unlike the writer's ink, in a column beyond all of it."""
    if not (writing := [mark for mark in marks if mark.oddness < UNLIKE]):
        return set()
    left, right = min(mark.left for mark in writing), max(mark.right for mark in writing)
    bold = [mark for mark in marks if mark.pen > mark.size / 6]
    beyond = [mark for mark in bold if max(left - mark.right, mark.left - right) > 0.5 * size]
    return {
        mark
        for mark in beyond
        if any(abs(other.x - mark.x) < size / 2 and abs(other.y - mark.y) > size for other in beyond)
    }


def _without_clutter(lines: list[list[Mark]], size: float, viewer: Viewer) -> list[Mark]:
    """Leave out holes, and marks by the sum of the evidence: unlike the writer's ink, unlike a letter, alone."""
    marks = [mark for line in lines for mark in line]
    if len(marks) == 1:
        return marks

    in_rows = len(marks) > 2 * len(lines)  # in a column of letters, each stands alone

    def evidence(mark: Mark, line: list[Mark]) -> float:
        company = [other for other in line if other is not mark and other.oddness < 2]
        alone = in_rows and all(abs(other.x - mark.x) > 3 * size + other.width / 2 for other in company)
        return mark.oddness + min(viewer.doubt(mark, size), MOST_DOUBT) + LONE * alone

    holes = _holes(marks, size)
    return [mark for line in lines for mark in line if mark not in holes and evidence(mark, line) < DROPPED]

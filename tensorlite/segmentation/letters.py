"""Letters and spaces, as far as the ink alone can tell. Distances are in units of the writing's own size."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from tensorlite.segmentation.lines import follow_lines, is_body, without_dotted_lines
from tensorlite.segmentation.marks import Mark


def find_letters(marks: list[Mark], size: float) -> list[list[Mark]]:
    """Gather level marks into letters, and return those line by line, in reading order."""
    bodies = [mark for mark in marks if is_body(mark, size)]
    _attach(without_dotted_lines([mark for mark in marks if not is_body(mark, size)], size), bodies, size)
    lines = follow_lines(bodies, size)
    gaps = [left.distance(right) for line in lines for left, right in pairwise(line)]
    crack = min(0.15 * size, 0.3 * float(np.median(gaps))) if len(gaps) > 2 else 0.08 * size
    return [_mend(line, crack, size) for line in lines]


def find_spaces(lines: list[list[Mark]], size: float) -> list[bool]:
    """For each pair of neighbouring letters, in reading order, whether a space stands between them."""
    pairs = [pair for line in lines for pair in pairwise(line)]
    if not pairs:
        return []
    gaps = np.array([max(0, right.left - left.right) for left, right in pairs]) / size  # an overlap is no wider spread
    pitches = np.array([right.x - left.x for left, right in pairs]) / size
    # Free writing keeps the gaps between letters even; writing in boxes keeps the steps between their centres even.
    steps = min(gaps, pitches, key=lambda steps: np.ptp(np.quantile(steps, [0.1, 0.6]))) if len(pairs) > 3 else gaps
    narrow, usual = np.quantile(steps, [0.1, 0.4], method="lower")
    return ((steps > usual + max(0.45, 4 * (usual - narrow))) | (gaps > 2.5)).tolist()


def _attach(pieces: list[Mark], bodies: list[Mark], size: float) -> None:
    """Add dots, bars and broken-off ends to their letters in `bodies`, and append the pieces that are small letters."""
    centres = np.array([complex(body.x, body.y) for body in bodies])
    for piece in sorted(pieces, key=lambda piece: -piece.size):
        nearest = np.argsort(np.abs(centres - complex(piece.x, piece.y)))[:4]
        strains = [_strain(piece, bodies[index], size) for index in nearest]
        if strains and min(strains) < 1:
            body = bodies[index := nearest[np.argmin(strains)]]
            bodies[index] = replace(body, dots=(*body.dots, piece)) if is_dot(piece, body, size) else body + piece
        elif is_body(piece, size, 0.25) and not any(_is_punctuation(piece, bodies[i], size) for i in nearest[:2]):
            bodies.append(piece)
            centres = np.append(centres, complex(piece.x, piece.y))


def _is_punctuation(piece: Mark, neighbour: Mark, size: float) -> bool:
    """A comma or a quotation mark: narrow and close beside a letter, but well clear of its middle."""
    clearance = max(piece.top - neighbour.y, neighbour.y - piece.bottom)
    return piece.width < 0.3 * size and clearance > 0.25 * neighbour.height and piece.distance(neighbour) < 0.5 * size


def is_dot(piece: Mark, body: Mark, size: float) -> bool:
    """Whether a piece lies as a dot or an accent does, unlike the bar of a T or the end of a stroke that skipped."""
    is_bar = piece.width > max(0.42 * size, 2 * piece.height) or piece.width > 0.65 * size
    skipped = piece.is_stroke and piece.distance(body) < body.pen + 1
    return piece.y < body.top + 0.05 * body.height and not is_bar and not skipped


def _strain(piece: Mark, body: Mark, size: float) -> float:
    """The distance between a piece and a letter, over the farthest that such a piece of that letter could lie."""
    if len(piece.pixels) < 0.3 * body.pen**2:  # smaller than this pen can make
        return np.inf
    if piece.width > 0.6 * size and piece.pen < 0.6 * body.pen:  # what is left of a rule
        return np.inf
    tip = body.outline[body.outline[:, 1] < body.top + 0.2 * body.height, 0]
    above = piece.bottom < body.top + 0.2 * body.height
    if above and np.ptp(tip) < 0.4 * size and abs(piece.x - tip.mean()) < 0.45 * size:
        reach = 0.8  # the dot over a stem
    elif above and body.left - 0.15 * size < piece.x < body.right + 0.15 * size:
        reach = 0.6  # an accent
    elif piece.is_stroke and (piece.height < 0.25 * size or body.left < piece.x < body.right):
        reach = 0.35  # a bar
    else:
        reach = 0.12
    aside = above * max(0, body.left - piece.x, piece.x - body.right)
    return (piece.distance(body) + 0.5 * aside) / (reach * size)


def _mend(line: list[Mark], crack: float, size: float) -> list[Mark]:
    """Join neighbours that are strokes of one letter: one above the other, or nearly touching."""
    letters = line[:1]
    for mark in line[1:]:
        last = letters[-1]
        across = (min(last.right, mark.right) - max(last.left, mark.left)) / min(last.width, mark.width)
        down = (min(last.bottom, mark.bottom) - max(last.top, mark.top)) / min(last.height, mark.height)
        fits = max(last.right, mark.right) - min(last.left, mark.left) < 1.25 * max(size, last.height, mark.height)
        reach = crack if across <= 0.5 else 2 * crack if down >= 0.5 else 0.45 * size
        if fits and last.distance(mark) < reach:
            letters[-1] += mark
        else:
            letters.append(mark)
    return letters

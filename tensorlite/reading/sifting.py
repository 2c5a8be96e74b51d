"""Telling writing from whatever else has left marks: a sheet's edges, holes, a desk, or a photo of something else.

Neighbouring marks are judged together, by how sure the network is of them. It must be the surer, the less they lie on
plain paper and the more they differ from the page's other ink.
"""

from collections.abc import Iterator

import numpy as np

from tensorlite.reading.alphabet import CHARACTERS, SHAPES
from tensorlite.reading.spotting import PRESENT, Spot
from tensorlite.segmentation.lines import ODD, is_body, size_of
from tensorlite.segmentation.marks import Mark

# Anything makes sticks and rings, and any tangle is like one of the ornate signs.
TELLING = np.array([name.isalnum() and name not in "1iIlcCoO0" for name in CHARACTERS])
CREDIT = np.array([0.35 if name in "@#*&%$€£" else 1 for name in CHARACTERS])
SUREST = 4.0  # the most evidence that one character gives, in nats
# The sureness that writing needs: the least; more for each unit of roughness, and of oddness; and the most for letters.
ON_PAPER, ON_ROUGH, IF_ODD, AT_MOST = 0.28, 2.5, 0.1, 0.8
MANY, AROUND = 600, 9  # marks on a page; and around one
MOST_IN_MARGIN = 3000  # marks that are compared with each other
PAGE_VOTES = 8  # the sureness of the whole page counts as that of so many of a run's characters


def texture(marks: list[Mark]) -> set[Mark]:
    """Of very many marks, those in rough surroundings: grass or gravel, which would take long to read to no purpose."""
    from scipy import spatial

    strokes = [mark for mark in marks if mark.is_stroke]
    if len(marks) < MANY or len(strokes) < AROUND:
        return set()
    _, nearest = spatial.KDTree([(mark.x, mark.y) for mark in strokes]).query([(m.x, m.y) for m in marks], AROUND)
    roughness = np.median(np.array([mark.roughness for mark in strokes])[nearest], axis=1)
    plain = np.array([mark.roughness < 0.1 for mark in strokes])[nearest]
    roughness[plain[:, 0] & (plain.sum(axis=1) > 2)] = 0  # writing at the edge of a label
    return {mark for mark, rough in zip(marks, roughness, strict=True) if ON_PAPER + ON_ROUGH * rough > AT_MOST}


def clutter(lines: list[list[Mark]], spots: list[list[Spot]], size: float) -> set[Mark]:
    """The marks of the lines that are not writing."""
    runs = []
    for line, own in zip(lines, spots, strict=True):
        for run in _runs(line, min(size, size_of(line))):
            left, right = min(mark.left for mark in run) - size / 4, max(mark.right for mark in run) + size / 4
            inside = [spot for spot in own if left < spot.x < right and (spot.presence > PRESENT or spot.forced)]
            shapes = np.array([spot.presence * spot.chances @ SHAPES for spot in inside]).reshape(-1, len(CHARACTERS))
            weights = [len(mark.outline) for mark in run]
            oddness, roughness = np.average([(mark.oddness, mark.roughness) for mark in run], 0, weights)
            runs.append((run, shapes, oddness, roughness))
    usual = [(shapes * CREDIT).max(axis=1) for _, shapes, oddness, _ in runs if oddness < ODD]
    page = np.concatenate([[0.5], *usual]).mean()
    found = _in_the_margin([mark for line in lines for mark in line if mark.height > size / 4], size)
    for run, shapes, oddness, roughness in runs:
        sureness = ((shapes * CREDIT).max(axis=1).sum() + PAGE_VOTES * page) / (len(shapes) + PAGE_VOTES)
        sureness = max(sureness, 0.85 * page)  # on a page of writing, what is hard to read is kept as unsure
        evidence = -np.log((1 - (shapes * TELLING).max(axis=1)).clip(np.exp(-SUREST)))
        bearable = 1.5 + evidence.sum() * min(1.2, 3 / max(1, len(shapes))) + min(len(shapes), 4) / 2
        needed = min(ON_PAPER + ON_ROUGH * roughness + IF_ODD * oddness, AT_MOST if evidence.sum() > SUREST else 1)
        if oddness > bearable or sureness < needed:
            found |= set(run)
    return found


def _in_the_margin(marks: list[Mark], size: float) -> set[Mark]:
    """Columns beside all the writing: of punched holes, which are bolder than it, or of the pieces of a line."""
    if not 2 < len(marks) < MOST_IN_MARGIN:
        return set()
    x, y, widths, heights, boldness = np.array([(m.x, m.y, m.width, m.height, m.pen / m.size) for m in marks]).T
    bold, slender = boldness > max(1 / 6, 1.4 * np.median(boldness)), widths < 0.35 * heights
    apart = np.abs(y[:, None] - y) - (heights[:, None] + heights) / 2
    column = (np.abs(x[:, None] - x) < size / 2) & (np.abs(y[:, None] - y) > size / 2)
    holes = bold & (column & bold & (apart > 0)).any(axis=1)
    suspect = holes | slender & (column & slender & (apart < size / 4)).any(axis=1)
    writing = ~suspect & ~slender & (np.array([mark.oddness for mark in marks]) < ODD)
    if not writing.any():
        return set()
    beyond = (x < (x - widths / 2)[writing].min() - size / 2) | (x > (x + widths / 2)[writing].max() + size / 2)
    return {marks[at] for at in np.flatnonzero(suspect & beyond)}


def _runs(line: list[Mark], size: float) -> Iterator[list[Mark]]:
    """Neighbouring marks that are all odd, or all usual. Small ones go with either."""
    run, odd, right = list[Mark](), None, -np.inf
    for mark in sorted(line, key=lambda mark: mark.left):
        own = mark.oddness >= ODD if is_body(mark, size) else None
        if run and (mark.left - right > 2 * size or {odd, own} == {True, False}):
            yield run
            run, odd = [], None
        run, odd, right = [*run, mark], odd if own is None else own, max(right, mark.right)
    yield run

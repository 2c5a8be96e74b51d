"""From marks to lines of writing. Distances are in units of the writing's own size."""

import numpy as np

from tensorlite.segmentation.marks import Mark

MOST_TILT = np.radians(20)
# Lines grow in rounds: by what factor a step along a line is cheaper than one across it, and how far ends may differ.
ROUNDS = ((2, 0.3), (6, 0.4), (6, 0.6), (100, 0.5), (100, 0.75))
NEIGHBOURS = 7
SMALL_WRITING = 18  # pixels: beside larger writing, less than this is taken for the print of a form
ODD = 2.5  # a mark with more oddness does not steer a line


def find_tilt(marks: list[Mark], size: float) -> float:
    """The angle in radians at which the most letters line up; 0 for too few letters to tell."""
    centres = np.array([(mark.x, mark.y) for mark in marks if is_body(mark, size)]) / size
    if len(centres) < 4:
        return 0.0
    across, down = (centres[:: len(centres) // 100 + 1, None] - centres).reshape(-1, 2).T

    def alignment(angle: float) -> float:  # the cosine settles near ties for the level
        return np.exp(-8 * (down * np.cos(angle) - across * np.sin(angle)) ** 2).sum() * np.cos(angle) ** 2

    return float(max(np.linspace(-MOST_TILT, MOST_TILT, 81), key=alignment))


def find_lines(marks: list[Mark], size: float) -> list[list[Mark]]:
    """The level marks of each line, with its dots and signs. A mark that belongs to two lines is shared out."""
    bodies = [mark for mark in marks if is_body(mark, size)]
    lines = follow_lines([mark for mark in bodies if mark.oddness < ODD], size)
    lines = _untangled(lines, size)
    odd = _join(lines, [mark for mark in bodies if mark.oddness >= ODD], size, 0.5, np.inf)
    lines += follow_lines(odd, size)
    pieces = [mark for mark in marks if not is_body(mark, size)]
    tall = dict.fromkeys(mark for mark in pieces if mark.is_stroke and mark.height > SMALL_WRITING)
    dots = without_dotted_lines([mark for mark in pieces if mark.oddness < 2 * ODD and mark not in tall], size)
    small, stray = _join(lines, [*tall], size, 0.7, 4), _join(lines, dots, size, 0.7, 4)
    stray, small_lines = stray + small, []
    if small:
        small_lines = [line for line in follow_lines(small, size_of(small)) if len(line) > 3]
        taken = {mark for line in small_lines for mark in line}
        stray = _join(small_lines, [mark for mark in stray if mark not in taken], size_of(small), 1, 4)
    _join(lines, [mark for mark in stray if mark.oddness < 2 * ODD], size, 1.25, 4)
    return _in_order(lines + small_lines)


def size_of(marks: list[Mark]) -> float:
    """The height of a typical letter among them."""
    heights = np.array([mark.height for mark in marks])
    return float(np.quantile(heights, 0.5, weights=heights, method="inverted_cdf"))


def follow_lines(marks: list[Mark], size: float) -> list[list[Mark]]:
    """Put level marks in reading order. The surest links come first, so that doubtful ones are judged among words."""
    from scipy import spatial

    if len(marks) < 2:
        return [marks] * len(marks)
    x, y, _, _ = places = _places(marks)
    owners, members = np.arange(len(marks)), {at: [at] for at in range(len(marks))}
    for cheaper, most in ROUNDS:
        tree, refused = spatial.KDTree(np.column_stack([x / cheaper, y])), set()
        distances, others = tree.query(tree.data, min(NEIGHBOURS, len(marks)))
        for link in np.argsort(distances, axis=None, kind="stable"):
            one, other = link // others.shape[1], others.flat[link]
            kept, lost = sorted((owners[one], owners[other]), key=lambda line: (-len(members[line]), line))
            if kept == lost or (tried := (kept, lost, len(members[kept]))) in refused:
                continue
            meeting = (x[one] + x[other]) / 2
            (a, tall), (b, high) = (_course(places[:, members[line]], meeting, size) for line in (kept, lost))
            if abs(a - b) < most * np.max([size, tall, high]):
                owners[members[lost]] = kept
                members[kept] += members.pop(lost)
            else:
                refused.add(tried)
    return _in_order([[marks[at] for at in line] for line in members.values()])


def _in_order(lines: list[list[Mark]]) -> list[list[Mark]]:
    lines = sorted(lines, key=lambda line: float(np.median([mark.y for mark in line])))
    return [sorted(line, key=lambda mark: mark.x) for line in lines]


def _course(places: np.ndarray, at: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the middle of a line is at some x, and how tall its marks are there. Tall ones say least about either."""
    x, y, heights, widths = places
    nearness = 1 + ((np.asarray(at)[..., None] - x) / (3 * size)) ** 2
    weights = (widths + size / 2) / heights.clip(size) ** 2 / nearness**2
    return weights @ y / weights.sum(axis=-1), weights @ heights / weights.sum(axis=-1)


def _places(marks: list[Mark]) -> np.ndarray:
    return np.array([(mark.x, mark.y, mark.height, mark.width) for mark in marks]).T


def _courses(lines: list[list[Mark]], marks: list[Mark], size: float) -> tuple[np.ndarray, ...]:
    """At each mark's x, (lines, marks): each line's middle, its marks' height, and the gap to the nearest of them."""
    x, _, _, widths = _places(marks)
    found = []
    for places in map(_places, lines):
        gaps = np.abs(x[:, None] - places[0]) - (widths[:, None] + places[3]) / 2
        found.append((*_course(places, x, size), gaps.min(axis=1).clip(0)))
    return tuple(np.array(found).swapaxes(0, 1))


def _join(lines: list[list[Mark]], marks: list[Mark], size: float, reach: float, farthest: float) -> list[Mark]:
    """Add each mark to the nearest line, if it is within `reach` of its middle. Return the others."""
    if not lines or not marks:
        return marks
    middles, heights, gaps = _courses(lines, marks, size)
    below = (_places(marks)[1] - middles) / heights.clip(0.8 * size)
    offsets = np.where(gaps > farthest * heights.clip(size), np.inf, np.abs(below) * np.where(below > 0, 1.2, 1))
    nearest, joined = (offsets + 0.1 * (gaps / size).clip(max=5)).argmin(axis=0), set()
    for mark, line, offset in zip(marks, nearest, offsets[nearest, range(len(marks))], strict=True):
        if offset < reach:
            lines[line].append(mark)
            joined.add(mark)
    return [mark for mark in marks if mark not in joined]


def _untangled(lines: list[list[Mark]], size: float) -> list[list[Mark]]:
    """Where a tail touches a letter of the next line, their mark is cut halfway between the two lines."""
    marks = [mark for line in lines for mark in line if mark.height > 1.3 * size]
    rest = [own for line in lines if (own := [mark for mark in line if mark.height <= 1.3 * size])]
    if len(rest) < 2 or not marks:
        return lines
    parted: dict[Mark, list[Mark]] = {}
    for mark, middles, heights, gaps in zip(marks, *(each.T for each in _courses(rest, marks, size)), strict=True):
        inside = (np.abs(mark.pixels[:, 1, None] - middles) < 0.3 * heights).sum(axis=0)
        crossed = np.sort(middles[(inside > 0.75 * heights * mark.pen) & (gaps < 3 * size)])  # by more than a tail
        if len(crossed) > 1 and np.diff(crossed).min() > 0.9 * size:
            cuts = (crossed[1:] + crossed[:-1]) / 2
            parted[mark] = mark.parts(cuts, axis=1)
    marks = [part for line in lines for mark in line for part in parted.get(mark, [mark])]
    return follow_lines(marks, size) if parted else lines


def is_body(mark: Mark, size: float, least_height: float = 0.4) -> bool:
    return mark.is_stroke and mark.height > least_height * size


def without_dotted_lines(pieces: list[Mark], size: float) -> list[Mark]:
    """Leave out the dots and dashes that stand in a level row of eight or more."""
    from scipy import sparse, spatial

    if len(pieces) < 8:
        return pieces
    tree = spatial.KDTree([(piece.x / 0.6, piece.y / 0.1) for piece in pieces])
    pairs = tree.query_pairs(size, output_type="ndarray").T
    _, rows = sparse.csgraph.connected_components(sparse.coo_array((np.ones(pairs.shape[1]), pairs), (tree.n, tree.n)))
    return [piece for piece, count in zip(pieces, np.bincount(rows)[rows], strict=True) if count < 8]

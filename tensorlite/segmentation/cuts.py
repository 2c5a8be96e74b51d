"""Where a mark might be cut, if it is several letters that touch."""

from dataclasses import replace

import numpy as np

from tensorlite.segmentation.marks import Mark

GRID = 24  # cells to a mark's height
# A path pays 1 for a cell full of ink.
SIDESTEP, LOOP = 0.1, 0.15  # for a step sideways; for a cell inside a loop
ABREAST = 0.3  # for ink two pens wide, where two strokes may lie side by side
ALONG_ROWS = [[0, 0, 0], [1, 1, 1], [0, 0, 0]]


def find_parts(mark: Mark, size: float) -> list[Mark]:
    """A mark's slices from left to right, between the paths from top to bottom that cross the least ink."""
    cell = max(1.0, mark.height / GRID)
    corner = mark.pixels.min(axis=0)
    columns, rows = ((mark.pixels - corner) / cell).astype(int).T
    ink = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(ink, (rows, columns), 1 / cell**2)
    seams = _seams(ink, max(2, round(0.14 * min(size, mark.height) / cell)), mark.pen / cell)

    def slice_of(points: np.ndarray) -> np.ndarray:
        across, down = ((points - corner) / cell).T
        return (across > seams[:, down.astype(int)] + 0.5).sum(axis=0)

    inside, edge = slice_of(mark.pixels), slice_of(mark.outline)
    numbers = np.unique(edge)
    parts = [Mark(mark.pixels[inside == each], mark.outline[edge == each], (), mark.oddness) for each in numbers]
    for dot in mark.dots:
        index = int(np.argmin([dot.distance(part) + abs(dot.x - part.x) for part in parts]))
        parts[index] = replace(parts[index], dots=(*parts[index].dots, dot))
    return parts


def with_shared_ink(piece: Mark, whole: Mark) -> Mark:
    """A piece of a mark with half a pen's width from beyond its cuts: ink where two letters meet belongs to both."""
    from scipy import ndimage

    corner = whole.pixels.min(axis=0)
    cells, own_cells = (tuple((mark.pixels - corner).round().astype(int).T) for mark in (whole, piece))
    ink, own = np.zeros((2, *(np.max(cells, axis=1) + 1)), bool)
    ink[cells] = own[own_cells] = True
    own = ndimage.binary_dilation(own, iterations=max(1, round(whole.pen / 2)), mask=ink)
    edge = own & ~ndimage.binary_erosion(ndimage.binary_closing(own) | own)  # levelling leaves pinholes in the grid
    return replace(piece, pixels=whole.pixels[own[cells]], outline=whole.pixels[edge[cells]])


def _seams(ink: np.ndarray, spacing: int, pen: float) -> np.ndarray:
    """The cheapest paths that share the ink out differently: their columns in every row."""
    from scipy import ndimage

    (height, width), solid = ink.shape, ink > 0.3
    runs, _ = ndimage.label(solid, ALONG_ROWS)
    lengths = np.bincount(runs.ravel())[runs]
    abreast = ndimage.binary_erosion(solid, ALONG_ROWS) & (lengths > 1.25 * pen) & (lengths < 2.6 * pen + 1)
    middle, ink = height // 2, ndimage.gaussian_filter1d(ink, 0.6, axis=1)
    toll = np.where(abreast, ABREAST, 1) * ink + LOOP * (ndimage.binary_fill_holes(solid) & ~solid)
    (upper, above), (lower, below) = _descend(toll[: middle + 1]), _descend(toll[middle:][::-1])
    paths, strokes = np.vstack([upper, lower[-2::-1]]).T, (above + below - toll[middle]) / pen
    to_the_left = ink.cumsum(axis=1)[np.arange(height), paths].sum(axis=1)
    least = 1.2 * spacing * pen  # ink in a slice
    chosen: list[int] = []
    for column in np.argsort(strokes, kind="stable"):
        shares = np.array([0, ink.sum(), *to_the_left[chosen]])
        fresh = np.abs(shares - to_the_left[column]).min() > least
        if fresh and strokes[column] < 6 and len(chosen) < 1 + 5 * width / height:
            chosen.append(column)
    return np.asarray(paths[sorted(chosen, key=lambda column: to_the_left[column])])


def _descend(ink: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest path from the top to each cell of the last row: the columns (rows, paths), and the costs."""
    columns = np.arange(ink.shape[1])
    sources = (columns + np.array([[0], [-1], [1]])).clip(0, columns[-1])
    costs, steps = ink[0], []
    for row in ink[1:]:
        options = costs[sources] + [[0], [SIDESTEP], [SIDESTEP]]
        steps.append(sources[options.argmin(axis=0), columns])
        costs = options.min(axis=0) + row
    path = [columns]
    for step in reversed(steps):
        path.append(step[path[-1]])
    return np.array(path[::-1]), costs

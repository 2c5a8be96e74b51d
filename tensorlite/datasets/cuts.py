"""Where a mark might be cut, if it is several letters that touch."""

from dataclasses import replace

import numpy as np

from tensorlite.datasets.marks import Mark

GRID = 24  # cells to a mark's height
SIDESTEP = 0.1  # the cost of a step sideways, where a cell full of ink costs 1


def find_parts(mark: Mark, size: float) -> tuple[list[Mark], list[float]]:
    """Slice a mark along the paths from top to bottom that cross the least ink.

    Return the slices from left to right, and how many strokes each cut between them goes through.
    """
    cell = max(1.0, mark.height / GRID)
    corner = mark.pixels.min(axis=0)
    columns, rows = ((mark.pixels - corner) / cell).astype(int).T
    ink = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(ink, (rows, columns), 1 / cell**2)
    seams, costs = _seams(ink, max(2, round(0.14 * min(size, mark.height) / cell)), mark.pen / cell)

    def slice_of(points: np.ndarray) -> np.ndarray:
        across, down = ((points - corner) / cell).T
        return (across > seams[:, down.astype(int)] + 0.5).sum(axis=0)

    inside, edge = slice_of(mark.pixels), slice_of(mark.outline)
    numbers = np.unique(edge)
    parts = [Mark(mark.pixels[inside == each], mark.outline[edge == each], (), mark.oddness) for each in numbers]
    for dot in mark.dots:
        index = int(np.argmin([dot.distance(part) + abs(dot.x - part.x) for part in parts]))
        parts[index] = replace(parts[index], dots=(*parts[index].dots, dot))
    return parts, [costs[each] for each in numbers[:-1]]


def _seams(ink: np.ndarray, spacing: int, pen: float) -> tuple[np.ndarray, list[float]]:
    """The cheapest paths that share the ink out differently: their columns in every row, and costs in strokes."""
    from scipy import ndimage

    height, width = ink.shape
    middle, ink = height // 2, ndimage.gaussian_filter1d(ink, 0.6, axis=1)
    (upper, above), (lower, below) = _descend(ink[: middle + 1]), _descend(ink[middle:][::-1])
    paths, costs = np.vstack([upper, lower[-2::-1]]).T, (above + below - ink[middle]) / pen
    to_the_left = ink.cumsum(axis=1)[np.arange(height), paths].sum(axis=1)
    least = 1.6 * spacing * pen  # ink in a slice
    chosen: list[int] = []
    for column in np.argsort(costs, kind="stable"):
        shares = np.array([0, ink.sum(), *to_the_left[chosen]])
        fresh = np.abs(shares - to_the_left[column]).min() > least
        if fresh and costs[column] < 3.5 and len(chosen) < 1 + 3.5 * width / height:
            chosen.append(column)
    chosen.sort(key=lambda column: to_the_left[column])
    return paths[chosen], costs[chosen].tolist()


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

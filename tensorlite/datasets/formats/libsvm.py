"""LIBSVM's text: on each line a label, and then `index:value` for each pixel that is not 0."""

import itertools
from collections.abc import Iterator

import numpy as np

from tensorlite.datasets.cache import Journal
from tensorlite.datasets.dataset import MOST_SIDE, Chunks, rows_in_chunk
from tensorlite.datasets.files import File
from tensorlite.datasets.formats.pixel_ranges import Unflattener, describe, find_levels, flat_shape, to_bytes
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError


def read_sparse(file: File, journal: Journal, options: ReadOptions) -> Chunks:
    """The image is the smallest square that holds every index. Indices start at 1, unless a 0 occurs."""
    first, last, count, values = 1, 4, 0, {0.0}
    for _, indices, pixels in _rows(file):
        first, last, count = indices.min(initial=first), indices.max(initial=last), count + 1
        values |= {pixels.min(initial=0), pixels.max(initial=0)}
    width = next(size for size in itertools.count(last - first + 1) if flat_shape(size))
    levels, unflatten, rows = find_levels(file, [np.array([*values])], options), Unflattener(), _rows(file)
    journal.total = count
    journal.notes += describe(levels)
    while batch := list(itertools.islice(rows, rows_in_chunk((width,)))):
        dense = np.zeros((len(batch), width), np.float32)
        for row, (_, indices, pixels) in zip(dense, batch, strict=True):
            row[indices - first] = pixels
        yield unflatten(to_bytes(dense, levels)), np.array([label for label, _, _ in batch], np.int64)


def _rows(file: File) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    for number, line in file.lines():
        if not (line := line.partition("#")[0].strip()):
            continue
        try:
            cells = np.array(line.replace(":", " ").split(), np.float64)
            whole = np.append(cells[1::2], abs(cells[0]))
            sound = len(cells) == 2 * line.count(":") + 1 and np.isfinite(cells).all()
            sound = sound and not (whole % 1).any() and 0 <= whole.min() <= whole.max() <= 3 * MOST_SIDE**2
        except (ValueError, IndexError):
            sound = False
        if not sound:
            raise DataError(f"{file}, line {number}: not a whole label and pairs of index:value; mend or delete it")
        yield int(cells[0]), cells[1::2].astype(np.int64), cells[2::2]

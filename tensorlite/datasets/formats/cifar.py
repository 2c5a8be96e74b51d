"""CIFAR's binary files: records of one or two label bytes and the three planes of a 32×32 picture."""

import numpy as np

from tensorlite.datasets.cache import Journal
from tensorlite.datasets.dataset import Chunks, rows_in_chunk
from tensorlite.datasets.files import CIFAR_PIXELS, File
from tensorlite.datasets.options import ReadOptions

SHAPE = (3, 32, 32)


def read_records(file: File, journal: Journal, options: ReadOptions) -> Chunks:
    """Of two labels, a coarse and a fine one, the second is taken."""
    labels = file.label_bytes
    column = 0 if labels == 1 or options.label_column in ("1", "coarse") else 1
    if labels == 2:
        journal.notes.append(f"Each image has two labels, and number {column + 1} is used; --label-column overrides.")
    with file.open() as stream:
        while content := stream.read(rows_in_chunk(SHAPE) * (labels + CIFAR_PIXELS)):
            records = np.frombuffer(content, np.uint8).reshape(-1, labels + CIFAR_PIXELS)
            yield records[:, labels:].reshape(-1, *SHAPE), records[:, column].astype(np.int64)

"""Noticing letters that are stored with rows and columns swapped, which a model's accuracy on them never shows."""

import numpy as np

from tensorlite import datasets

SAMPLE = 260


def transposition_warning(dataset: datasets.Dataset) -> str | None:
    """A warning if the shipped model reads a sample of the letters clearly better transposed; otherwise None."""
    names = np.array([name.lower() for name in dataset.classes])
    if not any(len(name) == 1 and "a" <= name <= "z" for name in names):
        return None
    from tensorlite.inference.predictor import load  # late: it imports Numba

    predictor = load()
    split = dataset.train if len(dataset.train) else dataset.test
    rows = np.flatnonzero(np.isin(names, predictor.classes)[split.labels])
    if not rows.size:
        return None
    rows = rows[datasets.balanced_sample(split.labels[rows], SAMPLE, seed=0)]
    images = split.images[rows]
    if np.median(images) > 127:  # dark ink on light paper
        images = 255 - images

    def accuracy(images: np.ndarray) -> float:
        best = predictor.logits(datasets.resize(images, predictor.image_shape)).argmax(axis=1)
        return float(np.mean(np.array(predictor.classes)[best] == names[split.labels[rows]]))

    as_read, transposed = accuracy(images), accuracy(images.swapaxes(2, 3))
    if transposed < as_read + max(0.2, len(rows) ** -0.5):  # the second is about two standard errors
        return None
    return (
        f"The letters look transposed: the shipped model reads {as_read:.0%} of {len(rows)} as they are and "
        f"{transposed:.0%} with rows and columns swapped. Use --transpose or --no-transpose to read them the other way."
    )

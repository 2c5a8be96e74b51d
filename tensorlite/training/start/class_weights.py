"""`--class-weights`: how much a sample of each class counts in the training loss."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorlite.datasets.classes import listing
from tensorlite.errors import UsageError
from tensorlite.nn import functional
from tensorlite.nn.losses import IGNORED, with_all_counted
from tensorlite.training.config import Config
from tensorlite.training.scoring import Loss
from tensorlite.training.start.examples import TrainingData


def class_weights(text: str, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """`balanced` gives every class that occurs the same total, as in scikit-learn. `cat=2` leaves the others at 1."""
    if text.strip().lower() == "balanced":
        counts = np.bincount(labels, minlength=len(classes))
        return np.where(counts, len(labels) / np.count_nonzero(counts) / counts.clip(1), 1).astype(np.float32)
    weights = np.ones(len(classes), np.float32)
    for item in text.split(","):
        name, _, value = (piece.strip() for piece in item.rpartition("="))
        if name not in classes:
            raise UsageError(f"--class-weights takes balanced, or CLASS=WEIGHT for {listing(classes)}; not {item!r}")
        try:
            weight = float(value)
        except ValueError:
            weight = math.nan
        if not 1e-6 <= weight <= 1e6:
            raise UsageError(f"the weight of the class {name} must be a number from 1e-6 to 1e6, not {value!r}")
        weights[classes.index(name)] = weight
    return weights


def knowing_labels(own: Loss, data: TrainingData) -> Loss:
    """Tell the user's loss if no target is one that cross-entropy ignores, since it is then a plain mean."""
    splits = [split for split in (data.train, data.validation, data.test) if split]
    ignoring = data.train.transform or any((split.targets == IGNORED).any() for split in splits)
    return own if ignoring else partial(with_all_counted, own)


def training_loss(config: Config, data: TrainingData, own: Loss | None) -> Loss | None:
    """None stands for plain cross-entropy. Validation is never weighted."""
    if not config.class_weights or config.class_weights.lower() == "none":
        return own
    if own:
        raise UsageError("class_weights belongs to the default loss; give your own loss its `weight`")
    weight = class_weights(config.class_weights, data.train.labels, data.classes)
    return partial(functional.cross_entropy, weight=weight, ignore_index=None, label_smoothing=config.label_smoothing)

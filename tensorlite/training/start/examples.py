"""What a run learns from and is judged on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tensorlite import datasets
from tensorlite.datasets import Augmentation, Split
from tensorlite.training.start.multiple_io import Packing


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs and their targets. Images, uint8 (N, C, H, W), are normalised on the way in; others go in unchanged."""

    inputs: np.ndarray
    targets: np.ndarray
    rows: np.ndarray | None = None  # the ones in use, if not all
    augmentation: Augmentation | None = None
    transform: Callable[..., Any] | None = None  # one of `transforms`; it comes last
    normalise: str = "each"
    files: np.ndarray | None = None  # of each input, if they are pictures

    def __len__(self) -> int:
        return len(self.targets if self.rows is None else self.rows)

    @property
    def are_images(self) -> bool:
        return self.inputs.dtype == np.uint8

    @property
    def labels(self) -> np.ndarray:
        """Each row's class; all 0 where the targets are not classes."""
        labels = self.targets if are_classes(self.targets) else np.zeros(len(self.targets), np.int64)
        return labels if self.rows is None else labels[self.rows]

    def only(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def take(self, rows: np.ndarray, key: int = 0, first_row: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The model's inputs and targets. Augmentation is random by `key` and the position from `first_row` on."""
        rows = rows if self.rows is None else self.rows[rows]
        if self.are_images:
            inputs = datasets.prepare(
                self.inputs,
                rows,
                augmentation=self.augmentation,
                key=key,
                first_row=first_row,
                normalise=self.normalise,
            )
        else:
            inputs = self.inputs[rows]
        targets = self.targets[rows]
        return self.transform(inputs, targets, rows, key, first_row) if self.transform else (inputs, targets)


@dataclass(frozen=True)
class TrainingData:
    name: str
    train: Examples
    validation: Examples
    split: str  # the validation rows: "test", "holdout", or "train" where there are no others
    classes: tuple[str, ...]  # empty where the targets are not classes
    fingerprint: str
    source: str | None = None  # what --data takes to load it again
    synthetic: bool = False
    preprocessing: dict[str, Any] = field(default_factory=dict)  # as a state records it
    layouts: dict[str, Packing] = field(default_factory=dict)  # of "inputs", "targets" and "outputs", if several
    facts: dict[str, np.ndarray] = field(default_factory=dict)  # of every training input, as a Split has them
    test: Examples | None = None  # the test split, where the validation rows are a holdout
    settings: dict[str, Any] = field(default_factory=dict)  # those that load and split it again

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]


def are_classes(targets: np.ndarray) -> bool:
    return targets.ndim == 1 and targets.dtype.kind == "i"


def labelled(split: Split) -> Examples:
    return Examples(
        np.ascontiguousarray(split.images), np.asarray(split.labels, np.int64), files=split.facts.get("file")
    )

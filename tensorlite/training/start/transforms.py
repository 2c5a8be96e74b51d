"""The user's own code that changes a shard's samples at each step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlite.errors import ShapeError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.random import generator
from tensorlite.training.start.arrays import examples_of
from tensorlite.training.start.multiple_io import Packing, pack, unpack
from tensorlite.training.start.samples import SampleReader


class Transform:
    """The user's own augmentation of a shard, all of whose randomness comes from the position."""

    def __init__(self, function: Callable[..., Any], layouts: Mapping[str, Packing]) -> None:
        self.function, self.surroundings = function, Surroundings(function)
        self.layouts = [layouts.get(role, []) for role in ("inputs", "targets")]

    def __call__(self, inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray, key: int, first_row: int) -> Any:
        with self.surroundings.seeded(key, first_row):
            pair = self.function(*map(unpack, (inputs, targets), self.layouts), generator(key, "own", first_row))
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ShapeError(f"augment must return (inputs, targets), not {type(pair).__name__}")
        results = [np.asarray(pack(part, layout)) for part, layout in zip(pair, self.layouts, strict=True)]
        for new, old in zip(results, (inputs, targets), strict=True):
            if new.shape != old.shape or not np.can_cast(new.dtype, old.dtype, "same_kind"):
                raise ShapeError(
                    f"augment was given {old.dtype} {old.shape} and returned {new.dtype} {new.shape}; "
                    "keep both alike (to blend labels, train on one-hot targets)"
                )
        return results[0].astype(inputs.dtype), results[1].astype(targets.dtype)


@dataclass(frozen=True)
class Redrawing:
    """Reads a shard again from a data set whose samples are random, and passes it on to the user's augmentation."""

    reader: SampleReader
    then: Transform | None
    normalise: str

    def __call__(self, inputs: np.ndarray, targets: np.ndarray, rows: np.ndarray, key: int, first_row: int) -> Any:
        fresh = replace(examples_of(*self.reader.read(rows, key, first_row))[0], normalise=self.normalise).take(
            np.arange(len(rows))
        )
        if [x.shape for x in fresh] != [inputs.shape, targets.shape]:
            raise ShapeError(
                f"random samples must keep one shape, {inputs.shape[1:]}, but some have {fresh[0].shape[1:]}"
            )
        return self.then(*fresh, rows, key, first_row) if self.then else fresh

"""A `utils.data` Dataset or DataLoader, as the arrays that the trainer works on."""

import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite import random
from tensorlite.autograd import Tensor
from tensorlite.autograd.differentiation import leaves_of, map_nested
from tensorlite.autograd.tensor import values_of
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.utils.data import DataLoader, RandomSampler, SequentialSampler, SubsetRandomSampler, default_collate

CHUNK = 256  # samples that are read at a time
MOST_IN_MEMORY = 1 << 30  # bytes; a larger array lies in a temporary file


def has_samples(given: Any) -> bool:
    indexed = hasattr(given, "__getitem__") and hasattr(given, "__len__")
    plain = isinstance(given, tuple | list | Mapping | str | np.ndarray | Tensor) or hasattr(given, "shape")
    return isinstance(given, DataLoader) or (indexed and not plain)


class SampleReader:
    """All randomness in reading them comes from a key. Batches are the trainer's to choose."""

    def __init__(self, given: Any) -> None:
        loader = given if isinstance(given, DataLoader) else DataLoader(given)
        self.dataset, self.collate, sampler = loader.dataset, loader.collate_fn, loader.sampler
        in_full = type(sampler) in (SequentialSampler, RandomSampler) and len(sampler) == len(self.dataset)
        if loader.batch_size is None or not (in_full or type(sampler) is SubsetRandomSampler):
            raise UsageError(
                "tl.fit draws its own batches, so it takes no stream, batch_sampler or sampler but a "
                "SubsetRandomSampler; pass a Dataset with a length, and for rare classes class_weights="
            )
        self.indices = range(len(self.dataset)) if in_full else [*map(int, sampler.indices)]
        if not self.indices:
            raise ShapeError("the data set has no samples")
        self._surroundings = Surroundings(self.dataset, self.collate)

    def read(self, rows: Any, key: int, first_row: int = 0) -> tuple[Any, Any]:
        """(inputs, targets). Of more than two fields, the last is the target."""
        with self._surroundings.seeded(key, first_row), random.seeded(random.stream(key, "samples", first_row)):
            batch = self.collate([self.dataset[self.indices[row]] for row in rows])
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise UsageError(f"tl.fit needs samples that are (input, target), not a {type(batch).__name__}")
        *inputs, targets = (_as_arrays(field) for field in batch)
        if any(np.shape(x)[:1] != (len(rows),) for x in leaves_of((inputs, targets))):
            raise ShapeError("tl.fit needs batches with a row for each sample; have the collate_fn put that axis first")
        return inputs[0] if len(inputs) == 1 else tuple(inputs), targets

    def are_random(self) -> bool:
        """True if reading draws random numbers, as an augmentation does."""
        rows = np.linspace(0, len(self.indices) - 1, min(len(self.indices), CHUNK // 4), dtype=int)
        first, second = (leaves_of(self.read(rows, key)) for key in (0, 1))
        return not all(map(np.array_equal, first, second))

    def arrays(self) -> tuple[Any, Any]:
        """All of them. A collate_fn of the user's gets all at once, since it may pad them to the longest."""
        count = len(self.indices)
        if self.collate is not default_collate:
            return self.read(range(count), 0)
        whole: Any = None
        for start in range(0, count, CHUNK):
            chunk = self.read(range(start, min(start + CHUNK, count)), 0, start)
            whole = whole or map_nested(lambda part: _room(count, part), chunk)
            for array, part in zip(leaves_of(whole), leaves_of(chunk), strict=True):
                if part.shape[1:] != array.shape[1:] or not np.can_cast(part.dtype, array.dtype, "same_kind"):
                    raise ShapeError(
                        f"samples from {start:,} on have {part.dtype} {part.shape[1:]}, but earlier ones "
                        f"{array.dtype} {array.shape[1:]}; make them alike"
                    )
                array[start : start + CHUNK] = part
        return whole


def _as_arrays(field: Any) -> Any:
    if isinstance(field, Mapping):
        return {name: values_of(part) for name, part in field.items()}
    return tuple(map(values_of, field)) if isinstance(field, tuple | list) else values_of(field)


def _room(count: int, like: np.ndarray) -> np.ndarray:
    shape, dtype = (count, *like.shape[1:]), np.dtype(np.float32) if like.dtype.kind == "f" else like.dtype
    if count * like[0].nbytes <= MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)

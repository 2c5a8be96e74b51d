"""Data sets: whatever gives a sample for an index, or can be iterated over."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.draws import source
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError, UsageError
from tensorlite.random import Generator

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Define `__len__` and `__getitem__`."""

    def __add__(self, other: "Dataset") -> "ConcatDataset":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample]):
    """Define `__iter__`."""


class ConcatDataset(Dataset):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> Any:
        at = bisect.bisect_right(self.cumulative_sizes, index := range(len(self))[index])
        return self.datasets[at][index - (self.cumulative_sizes[at - 1] if at else 0)]


class TensorDataset(Dataset):
    def __init__(self, *tensors: Operand) -> None:
        self.tensors = tuple(map(as_tensor, tensors))
        if len(set(map(len, self.tensors))) != 1:
            raise ShapeError(f"a data set needs tensors of one length, not {[x.shape for x in self.tensors]}")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Dataset):
    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[[self.indices[at] for at in index] if isinstance(index, list) else self.indices[index]]


def random_split(dataset: Any, lengths: Sequence[Any], generator: Generator | None = None) -> list[Subset]:
    """Subsets of these lengths, or of these fractions."""
    if math.isclose(sum(lengths), 1):
        lengths = [int(len(dataset) * fraction) for fraction in lengths]
        lengths = [length + (at < len(dataset) - sum(lengths)) for at, length in enumerate(lengths)]
    if sum(lengths) != len(dataset):
        raise UsageError(f"the lengths {lengths} must add up to the data set's {len(dataset):,}, or to 1")
    order = source(generator).permutation(len(dataset)).tolist()
    return [Subset(dataset, order[a:b]) for a, b in itertools.pairwise([0, *itertools.accumulate(lengths)])]

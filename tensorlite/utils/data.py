"""Data sets and batches for a hand-written loop, as in `torch.utils.data`. Batches are made in the calling thread."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.draws import Generator, source
from tensorlite.autograd.ops.joining import stack
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError, UsageError

__all__ = ["DataLoader", "Dataset", "Subset", "TensorDataset", "default_collate", "random_split"]
Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Define `__len__` and `__getitem__`."""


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

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]


def random_split(dataset: Any, lengths: Sequence[Any], generator: Generator | None = None) -> list[Subset]:
    """Subsets of these lengths, or of these fractions."""
    if math.isclose(sum(lengths), 1):
        lengths = [int(len(dataset) * fraction) for fraction in lengths]
        lengths = [length + (at < len(dataset) - sum(lengths)) for at, length in enumerate(lengths)]
    if sum(lengths) != len(dataset):
        raise UsageError(f"the lengths {lengths} must add up to the data set's {len(dataset):,}, or to 1")
    order = source(generator).permutation(len(dataset)).tolist()
    return [Subset(dataset, order[a:b]) for a, b in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def default_collate(samples: Sequence[Any]) -> Any:
    """Stack samples, field by field. Text stays a list."""
    first = samples[0]
    if isinstance(first, Mapping):
        return {name: default_collate([sample[name] for sample in samples]) for name in first}
    if isinstance(first, (tuple, list)):
        return getattr(first, "_make", list)([default_collate(field) for field in zip(*samples, strict=True)])
    if isinstance(first, (str, bytes)):
        return list(samples)
    return stack(samples) if isinstance(first, Tensor) else Tensor(np.stack(samples))


class DataLoader:
    """The batches of a data set, shuffled anew for each pass if asked. The options for workers change nothing."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: Any = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        generator: Generator | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        persistent_workers: bool = False,
    ) -> None:
        if batch_size < 1 or (shuffle and sampler is not None):
            raise UsageError("a DataLoader needs a batch_size of 1 or more, and either shuffle or a sampler")
        self.dataset, self.batch_size, self.shuffle, self.drop_last = dataset, batch_size, shuffle, drop_last
        self.sampler = range(len(dataset)) if sampler is None else sampler
        self.collate_fn, self.generator = collate_fn, generator

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[Any]:
        order: Iterable[int] = source(self.generator).permutation(len(self.sampler)) if self.shuffle else self.sampler
        remaining = map(int, order)
        for _ in range(len(self)):
            rows = list(itertools.islice(remaining, self.batch_size))
            if type(self.dataset) is TensorDataset and not self.collate_fn:
                yield list(self.dataset[rows])
            else:
                yield (self.collate_fn or default_collate)([self.dataset[row] for row in rows])

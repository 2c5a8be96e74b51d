"""Samplers: the order in which a DataLoader takes the samples."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from tensorlite.autograd.ops.draws import source
from tensorlite.autograd.tensor import Operand, values_of
from tensorlite.errors import UsageError
from tensorlite.random import Generator

Index = TypeVar("Index")


class Sampler(Generic[Index]):
    """Define `__iter__`, and if possible `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler[int]):
    """Without `replacement`, no sample comes again before all have come."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:  # fmt: skip
        self.data_source, self.replacement, self.num_samples, self.generator = (
            data_source,
            replacement,
            num_samples,
            generator,
        )
        if len(self) < 1 or not len(data_source):
            raise UsageError("there are no samples to shuffle; is the data set empty?")

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples

    def __iter__(self) -> Iterator[int]:
        draws, count = source(self.generator), len(self.data_source)
        if self.replacement:
            return (int(draws.integers(count)) for _ in range(len(self)))
        rounds = (draws.permutation(count).tolist() for _ in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(rounds), len(self))


class SubsetRandomSampler(Sampler[int]):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return (self.indices[at] for at in source(self.generator).permutation(len(self)).tolist())


class WeightedRandomSampler(Sampler[int]):
    def __init__(
        self, weights: Operand, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights, self.num_samples = values_of(weights).astype(float), num_samples
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1 or not (self.weights >= 0).all() or not self.weights.any() or num_samples < 1:
            raise UsageError(
                "a WeightedRandomSampler needs a weight from 0 up for each sample, and num_samples above 0"
            )

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        shares = self.weights / self.weights.sum()
        return iter(source(self.generator).choice(len(shares), len(self), self.replacement, shares).tolist())


class BatchSampler(Sampler[list[int]]):
    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        if batch_size < 1:
            raise UsageError(f"the batch_size must be 1 or more, not {batch_size}")
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __len__(self) -> int:
        count = len(self.sampler)  # type: ignore[arg-type]
        return (count + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[list[Any]]:
        remaining, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(remaining, self.batch_size))) >= least:
            yield batch

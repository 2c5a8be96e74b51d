"""Making batches of a data set's samples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.differentiation import map_nested
from tensorlite.autograd.ops.joining import stack
from tensorlite.autograd.tensor import wrap
from tensorlite.errors import ShapeError, UsageError
from tensorlite.random import Generator
from tensorlite.utils.data.dataset import IterableDataset, TensorDataset
from tensorlite.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler


def default_collate(samples: Sequence[Any]) -> Any:
    """Stack samples, field by field. Text stays as it is."""
    first = samples[0]
    if isinstance(first, Mapping):
        return {name: default_collate([sample[name] for sample in samples]) for name in first}
    if isinstance(first, (str, bytes)):
        return samples
    if len(shapes := {(len(x),) if isinstance(x, (tuple, list)) else tuple(np.shape(x)) for x in samples}) > 1:
        raise ShapeError(f"samples of the shapes {sorted(shapes)[:3]} make no batch; pad them, or give a collate_fn")
    if isinstance(first, (tuple, list)):
        return getattr(first, "_make", list)([default_collate(field) for field in zip(*samples, strict=True)])
    return stack(samples) if isinstance(first, Tensor) else wrap(np.stack(samples))


def get_worker_info() -> None:
    """There are no workers."""


class DataLoader:
    """The batches of a data set, shuffled anew for each pass if asked. The options for workers change nothing."""

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool | None = False, sampler: Any = None,
        batch_sampler: Any = None, num_workers: int = 0, collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False, drop_last: bool = False, timeout: float = 0, worker_init_fn: Any = None,
        multiprocessing_context: Any = None, generator: Generator | None = None, *, prefetch_factor: int | None = None,
        persistent_workers: bool = False, pin_memory_device: str = "",
    ) -> None:  # fmt: skip
        self._streams = isinstance(dataset, IterableDataset)
        if bool(shuffle) + (sampler is not None) + (batch_sampler is not None) + self._streams > 1:
            raise UsageError("a DataLoader takes only one of: shuffle, a sampler, a batch_sampler, an IterableDataset")
        if sampler is None and not self._streams:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(dataset if self._streams else sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.sampler, self.batch_sampler = dataset, batch_size, sampler, batch_sampler
        self.collate_fn = collate_fn or (_as_tensors if batch_sampler is None else default_collate)
        self.drop_last, self.num_workers, self.pin_memory, self.generator = (
            drop_last,
            num_workers,
            pin_memory,
            generator,
        )

    @property
    def _order(self) -> Any:
        """What gives the indices of each batch, or of each sample; for a stream, the samples themselves."""
        return self.batch_sampler if self.batch_sampler is not None else self.dataset if self._streams else self.sampler

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        return map(self.collate_fn if self._streams else self.fetch, self._order)

    def fetch(self, indices: Any) -> Any:
        if self.batch_sampler is None:
            return self.collate_fn(self.dataset[indices])
        if type(self.dataset) is TensorDataset and self.collate_fn is default_collate:
            return list(self.dataset[[*map(int, indices)]])
        return self.collate_fn([self.dataset[index] for index in indices])


def _as_tensors(sample: Any) -> Any:
    return map_nested(lambda x: Tensor(x, False) if isinstance(x, np.ndarray) else x, sample)

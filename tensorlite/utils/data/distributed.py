"""One process's share of the samples."""

from collections.abc import Iterator, Sized

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.utils.data.sampler import Sampler


class DistributedSampler(Sampler[int]):
    """All shares are equally long: the first samples come twice, or with `drop_last` the last ones not at all."""

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None, shuffle: bool = True,
        seed: int = 0, drop_last: bool = False,
    ) -> None:  # fmt: skip
        if num_replicas is None or rank is None or not 0 <= rank < num_replicas:
            raise UsageError(
                "there is no process group, so a DistributedSampler needs num_replicas and a rank below it"
            )
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return (len(self.dataset) + (0 if self.drop_last else self.num_replicas - 1)) // self.num_replicas

    def __iter__(self) -> Iterator[int]:
        count = len(self.dataset)
        order = np.random.default_rng(self.seed + self.epoch).permutation(count) if self.shuffle else np.arange(count)
        return iter(np.resize(order, len(self) * self.num_replicas)[self.rank :: self.num_replicas].tolist())

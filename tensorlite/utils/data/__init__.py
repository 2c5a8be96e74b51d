"""Data sets and batches, as in `torch.utils.data`. Batches are made in the calling thread."""

from typing import TYPE_CHECKING

from tensorlite.errors import lacking_in
from tensorlite.utils.data import dataloader, dataset, distributed, sampler
from tensorlite.utils.data.dataloader import DataLoader, default_collate, get_worker_info
from tensorlite.utils.data.dataset import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset, random_split
from tensorlite.utils.data.distributed import DistributedSampler
from tensorlite.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())

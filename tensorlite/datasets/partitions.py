"""Sharing out a training split among clients, each of which keeps its part."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from tensorlite.choices import choose
from tensorlite.datasets.discovery.naming import part_of
from tensorlite.errors import UsageError
from tensorlite.random import generator
from tensorlite.terminal import natural


@dataclass(frozen=True)
class Samples:
    """What is known of the rows to share out. `facts` are those of a `Split`."""

    labels: np.ndarray
    facts: Mapping[str, np.ndarray] = field(default_factory=dict)


class Partition(NamedTuple):
    parts: list[np.ndarray]  # each client's rows, ascending; none is empty
    names: list[str]  # its writer's or its folder's, or else its number

    def summary(self, labels: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
        """For each client, its size and how many it has of each class, the commonest first."""
        counts = (np.bincount(labels[part]) for part in self.parts)
        return [
            {
                "name": name,
                "size": int(own.sum()),
                "classes": {classes[at]: int(own[at]) for at in np.argsort(-own, kind="stable") if own[at]},
            }
            for name, own in zip(self.names, counts, strict=True)
        ]

    def __str__(self) -> str:
        sizes = sorted(map(len, self.parts))
        spread = f"{sizes[0]:,}" + f" to {sizes[-1]:,}" * (sizes[0] < sizes[-1])
        return f"{len(sizes):,} client{'s' * (len(sizes) > 1)} with {spread} samples each"


def iid(rows: Samples, clients: int, rng: np.random.Generator) -> np.ndarray:
    """Equal parts, at random. A scheme gives each row's client, or the name of a group that stays together."""
    return rng.permutation(len(rows.labels)) % clients


def dirichlet(rows: Samples, clients: int, rng: np.random.Generator, *, alpha: float = 0.5) -> np.ndarray:
    """Each class is shared out in proportions from Dirichlet(alpha, …, alpha), so clients differ in size too."""
    if not 1e-6 <= alpha <= 1e6:
        raise UsageError(f"dirichlet's alpha must be from 1e-6 (few classes a client) to 1e6 (all alike), not {alpha}")
    classes = _classes(rows)
    return _share_out(classes, rng.dirichlet(np.full(clients, alpha), len(classes)), rng)


def by_class(rows: Samples, clients: int, rng: np.random.Generator, *, count: int | None = None) -> np.ndarray:
    """Each client has `count` classes, by default as few as cover them all. A class is split evenly among its own."""
    classes = _classes(rows)
    least = -(-len(classes) // clients)
    if not least <= (count := least if count is None else count) <= len(classes):
        raise UsageError(
            f"to share {len(classes)} classes among {clients:,} clients, the partition's count must be from {least} "
            f"to {len(classes)}, not {count}"
        )
    held, holders = np.zeros((len(classes), clients), bool), np.zeros(len(classes))
    for client in range(clients):
        rarest = np.argsort(holders + rng.random(len(classes)), kind="stable")[:count]
        held[rarest, client] = True
        holders[rarest] += 1
    return _share_out(classes, held / holders[:, None], rng)


def by_writer(rows: Samples, clients: int, rng: np.random.Generator) -> np.ndarray:
    """By the writers that the data names, or else by its folders."""
    if "writer" in rows.facts:
        writers = rows.facts["writer"].astype(str)
        if unknown := np.count_nonzero((writers == "") | (writers == "nan")):
            raise UsageError(f"{unknown:,} training samples name no writer; fill them in, or choose another partition")
        return writers
    if "file" in rows.facts:
        return by_folder(rows, clients, rng)
    raise UsageError(
        "the data does not say who made each sample; give it a column or an array called writer, or choose another "
        "partition, such as dirichlet (from Python, pass partition= an array of the writers)"
    )


def by_folder(rows: Samples, clients: int, rng: np.random.Generator, *, level: int | None = None) -> np.ndarray:
    """By the folder at `level`, where 1 is a picture's own. Default: the outermost that says more than the class."""
    if "file" not in rows.facts:
        raise UsageError("only pictures lie in folders; choose another partition, such as writer or dirichlet")
    paths = [PurePath(file).parent.parts for file in rows.facts["file"].tolist()]
    depth = statistics.mode(map(len, paths))
    if level is not None and not 1 <= level <= depth:
        raise UsageError(f"the partition's level must be from 1, a picture's own folder, to {depth}, not {level}")
    for at in range(depth) if level is None else [depth - level]:
        names = [path[min(at, len(path) - 1)] for path in paths]
        says_more = len(set(zip(names, rows.labels.tolist(), strict=True))) > len(set(rows.labels.tolist()))
        if level or (says_more and not all(map(part_of, set(names)))):
            return np.array(names)
    raise UsageError(
        f"the folders above {rows.facts['file'][0]} tell nothing but its class; lay the pictures out as "
        "writer/class/ or class/writer/, name a level as in folder:level=2, or choose another partition"
    )


SCHEMES: dict[str, Callable[..., np.ndarray]] = {
    "iid": iid,
    "dirichlet": dirichlet,
    "class": by_class,
    "writer": by_writer,
    "folder": by_folder,
}


def partition(spec: str, rows: Samples, clients: int | None, usual: int, seed: int) -> Partition:
    """Without a number of `clients`, there is one for each writer or folder, or else there are the `usual` number."""
    scheme, options = choose("partition", spec, SCHEMES)
    count, rng = clients or usual, generator(seed, "partition")
    if count > len(rows.labels):
        raise UsageError(f"{len(rows.labels):,} samples cannot be shared among {count:,} clients; give fewer --clients")
    owners = scheme(rows, count, rng, **options)
    if owners.dtype.kind == "U":
        return _of_groups(owners, clients, rng)
    parts = _rows_of_each(owners, count)
    sizes = np.bincount(owners, minlength=count)
    for empty in np.flatnonzero(sizes == 0):  # it gets one row of the largest
        largest = sizes.argmax()
        parts[largest], parts[empty] = np.split(parts[largest], [-1])
        sizes[largest] -= 1
    return Partition(parts, list(map(str, range(count))))


def _classes(rows: Samples) -> list[np.ndarray]:
    """The rows of each class that occurs."""
    present, numbers = np.unique(rows.labels, return_inverse=True)
    if len(present) < 2:
        raise UsageError("this partition needs targets of two classes or more; choose iid or writer")
    return _rows_of_each(numbers, len(present))


def _rows_of_each(owners: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=count))[:-1])


def _share_out(classes: list[np.ndarray], shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`shares` is (classes, clients). The cuts are shifted at random, so that rounding favours no client."""
    owners = np.empty(sum(map(len, classes)), np.int64)
    for members, own in zip(classes, shares, strict=True):
        ends = np.cumsum(own)
        places = (np.arange(len(members)) + rng.random()) / len(members) * ends[-1]
        owners[rng.permutation(members)] = np.searchsorted(ends, places)
    return owners


def _of_groups(groups: np.ndarray, clients: int | None, rng: np.random.Generator) -> Partition:
    """A client for each group, or the groups dealt out whole among fewer."""
    names, numbers = np.unique(groups, return_inverse=True)
    if (clients or 0) > len(names):
        raise UsageError(
            f"the data has {len(names):,} writers or folders, too few for {clients:,} clients; leave out --clients"
        )
    if clients and clients < len(names):
        owners = rng.permutation(len(names))[numbers] % clients
        return Partition(_rows_of_each(owners, clients), list(map(str, range(clients))))
    parts, order = _rows_of_each(numbers, len(names)), sorted(range(len(names)), key=lambda at: natural(names[at]))
    return Partition([parts[at] for at in order], names[order].tolist())

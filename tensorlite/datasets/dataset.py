"""A data set in memory, and the limits on its size."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlite.axes import Shape
from tensorlite.errors import DataError

if TYPE_CHECKING:
    from tensorlite.datasets.preparation import Preparation

MOST_IMAGES, MOST_SIDE, MOST_BYTES, MOST_CLASSES = 20_000_000, 1024, 64 * 10**9, 10_000
CHUNK_BYTES = 1 << 20

Notify = Callable[[str], None]
Chunks = Iterator[tuple[np.ndarray, np.ndarray]]  # what a reader yields: uint8 images (n, C, H, W) and their labels


@dataclass(frozen=True, eq=False)
class Split:
    """Upright uint8 images (N, C, H, W), perhaps memory-mapped, and their int64 class numbers (N,)."""

    images: np.ndarray
    labels: np.ndarray
    digest: str = ""  # of the pixels, where a reader has already worked it out
    # Of each image, as far as known: its "file" or its "row" in one, its content's "key", the letters "found" in it,
    # and its "writer"
    facts: dict[str, np.ndarray] = field(default_factory=dict)
    name: str = ""  # of the file or folder that it was read from

    def __len__(self) -> int:
        return len(self.labels)

    def origin(self, row: int) -> str:
        """Where the user finds an image."""
        if "file" in self.facts:
            return str(self.facts["file"][row])
        return (
            f"{self.name}{', ' * bool(self.name)}image {self.facts['row'][row] + 1 if 'row' in self.facts else row + 1}"
        )

    def chunks(self, rows: np.ndarray | None = None) -> Chunks:
        """Copies of the given rows (default: all), a few at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        step = rows_in_chunk(self.images.shape[1:])
        for start in range(0, len(rows), step):
            yield self.images[rows[start : start + step]], self.labels[rows[start : start + step]]


@dataclass(frozen=True, eq=False)
class Dataset:
    """`source` loads it again; `assumptions` are sentences on what was inferred, for the user to see."""

    name: str
    source: str
    train: Split
    test: Split
    classes: tuple[str, ...]
    synthetic: bool = False
    assumptions: list[str] = field(default_factory=list)
    preparation: "Preparation | None" = None  # by which other pictures become images like these
    split_seed: int | None = None  # that picked the test images, where the files have no split of their own
    split_by: str = "content"  # as in `ReadOptions`

    @property
    def image_shape(self) -> Shape:
        return self.test.images.shape[1:]

    @property
    def fingerprint(self) -> str:
        """Equal for the same training images and labels in the same order, whatever form they came in."""
        pixels = self.train.digest or hashlib.sha256(np.ascontiguousarray(self.train.images).data).hexdigest()
        digest = hashlib.sha256(f"{pixels} {self.image_shape}".encode())
        digest.update(np.ascontiguousarray(self.train.labels, "<i8").data)
        return digest.hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        """Its facts as plain values. `balance` has each class's number of images in either split."""
        train, test = (np.bincount(split.labels, minlength=len(self.classes)) for split in (self.train, self.test))
        return {
            "name": self.name,
            "source": self.source,
            "synthetic": self.synthetic,
            "train": len(self.train),
            "test": len(self.test),
            "shape": list(self.image_shape),
            "classes": list(self.classes),
            "balance": {name: {"train": int(train[at]), "test": int(test[at])} for at, name in enumerate(self.classes)},
            "assumptions": list(self.assumptions),
            "preparation": self.preparation and self.preparation.as_json(),
            "fingerprint": self.fingerprint,
        }


def rows_in_chunk(shape: Shape) -> int:
    return max(1, CHUNK_BYTES // math.prod(shape))


def spell(shape: Shape) -> str:
    return "×".join(map(str, shape))


def check_resized(count: int, shape: Shape) -> None:
    """Refuse, before any is resized, `count` images that would be past the limits at this shape."""
    if not 0 < min(shape) <= max(shape) <= MOST_SIDE:
        raise DataError(f"--image-size must be 1 to {MOST_SIDE:,}, not {shape[-1]:,}")
    if (size := count * math.prod(shape)) > MOST_BYTES:
        most = math.isqrt(MOST_BYTES // (count * shape[0]))
        raise DataError(
            f"{count:,} images of {spell(shape)} take {size / 10**9:,.0f} GB, which is past the limit of "
            f"{MOST_BYTES // 10**9} GB; give --image-size {most} or less"
        )


def check_size(name: object, count: int, shape: Shape) -> None:
    """Refuse `count` images of this shape if they are past the limits."""
    if count > MOST_IMAGES or max(shape) > MOST_SIDE or count * math.prod(shape) > MOST_BYTES:
        raise DataError(
            f"{name} has {count:,} images of {spell(shape)}, which is past the limit of {MOST_IMAGES:,} images, "
            f"{MOST_SIDE:,} pixels a side and {MOST_BYTES // 10**9} GB; it is damaged, or must be cut down"
        )

"""Writers of the forms that data sets come in, independent of the readers."""

import gzip
import struct

import numpy as np
from PIL import Image


def sample(count, classes=26, side=28, seed=0):
    """Upright images (count, side, side) with a black border, and labels from 0 that cover every class."""
    rng = np.random.default_rng(seed)
    images = np.zeros((count, side, side), np.uint8)
    images[:, 1:-1, 1:-1] = rng.integers(0, 256, (count, side - 2, side - 2))
    return images, rng.permutation(count) % classes


def idx(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, stem, images, labels, packed=False):
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        paths.append(folder / f"{stem}-{name}-ubyte{'.gz' * packed}")
        paths[-1].write_bytes(gzip.compress(idx(array), 1) if packed else idx(array))
    return paths


def write_emnist(folder, train, test, split="letters", packed=True):
    """The four files: images, then labels, for train, then test."""
    paths = []
    for part, (images, labels) in (("train", train), ("test", test)):
        stored = images.swapaxes(1, 2), labels + (split == "letters")
        paths += write_idx(folder, f"emnist-{split}-{part}", *stored, packed)
    return paths


def rows_of(images, labels):
    return [[str(label), *map(str, image.ravel())] for image, label in zip(images, labels, strict=True)]


def csv_text(rows, separator=",", ending="\n"):
    return "".join(separator.join(row) + ending for row in rows)


def write_pictures(folder, images, names, suffix="png"):
    for position, (image, name) in enumerate(zip(images, names, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name / f"{position}.{suffix}")


def holds(split, images, labels):
    return np.array_equal(split.images[:, 0], images) and np.array_equal(split.labels, labels)

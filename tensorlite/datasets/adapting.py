"""Fitting a data set to a model: its rows, its image size and its classes."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from tensorlite.axes import Shape
from tensorlite.datasets import cache
from tensorlite.datasets.classes import listing
from tensorlite.datasets.dataset import Chunks, Dataset, Notify, Split, check_resized, spell
from tensorlite.datasets.sampling import split_by_content
from tensorlite.errors import DataError

MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def fit_picture(picture: Image.Image, shape: Shape) -> np.ndarray:
    """A picture as uint8 (C, H, W): scaled with its aspect kept, and centred on black."""
    channels, height, width = shape
    picture = picture.convert(MODES[channels])
    if picture.size != (width, height):
        scale = min(width / picture.width, height / picture.height)
        size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
        picture = ImageOps.pad(picture.resize(size, Image.Resampling.BICUBIC), (width, height))
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def to_picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def resize(images: np.ndarray, shape: Shape) -> np.ndarray:
    """uint8 images (N, C, H, W) with another number of channels or another size."""
    resized = np.empty((len(images), *shape), np.uint8)
    for image, target in zip(images, resized, strict=True):
        target[:] = fit_picture(to_picture(image), shape)
    return resized


def _derive(split: Split, rows: np.ndarray, shape: Shape, name: str, notify: Notify | None) -> Split:
    """Some rows at some size. What comes from a mapped split is mapped too."""

    def read(journal: cache.Journal) -> Chunks:
        journal.total = len(rows)
        for images, labels in split.chunks(rows):
            yield images if images.shape[1:] == shape else resize(images, shape), labels

    check_resized(len(rows), shape)
    facts = {fact: values[rows] for fact, values in split.facts.items()}
    if not split.digest:
        images = split.images[rows]
        images = images if images.shape[1:] == shape else resize(images, shape)
        return Split(images, split.labels[rows], "", facts, split.name)
    if not len(rows):
        return Split(np.zeros((0, *shape), np.uint8), split.labels[rows])
    slot, stamp = (name, shape), (split.digest, split.images.shape, hashlib.sha256(rows.data).digest())
    derived, _ = cache.convert(name, slot, stamp, read, notify)
    return dataclasses.replace(derived, labels=split.labels[rows], facts=facts, name=split.name)


def take(split: Split, rows: np.ndarray, name: str, notify: Notify | None = None) -> Split:
    return _derive(split, rows, split.images.shape[1:], name, notify)


def split_again(dataset: Dataset, seed: int) -> Dataset:
    """A data set whose test images were picked by their content, with those that another seed picks."""
    if seed == dataset.split_seed:
        return dataset
    old = dataset.train, dataset.test
    facts = {fact: np.concatenate([split.facts[fact] for split in old]) for fact in dataset.train.facts}
    images, labels = np.concatenate([split.images for split in old]), np.concatenate([split.labels for split in old])
    whole = Split(images, labels, "", facts, dataset.train.name)
    train, test = (take(whole, rows, dataset.name) for rows in split_by_content(facts["key"], seed))
    said = [*dataset.assumptions, f"The data is split again: {len(test):,} images (split seed {seed}) are set aside."]
    return dataclasses.replace(dataset, train=train, test=test, assumptions=said, split_seed=seed)


def resize_split(split: Split, shape: Shape, notify: Notify | None = None) -> Split:
    return _derive(split, np.arange(len(split)), shape, f"{len(split):,} images at {spell(shape)}", notify)


def resize_dataset(dataset: Dataset, shape: Sequence[int], notify: Notify | None = None) -> Dataset:
    """The data set with images of this (C, H, W). Its assumptions mention a change."""
    if (shape := tuple(shape)) == dataset.image_shape:
        return dataset
    train, test = (resize_split(split, shape, notify) for split in (dataset.train, dataset.test))
    said = [*dataset.assumptions, f"Images were resized from {spell(dataset.image_shape)} to {spell(shape)}."]
    preparation = dataset.preparation and dataclasses.replace(dataset.preparation, shape=shape)
    return dataclasses.replace(dataset, train=train, test=test, assumptions=said, preparation=preparation)


def match_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """The data set with its labels numbered as in a model's `classes`. Every class that occurs must be among them."""
    if tuple(classes) == dataset.classes:
        return dataset
    positions = {name.casefold(): position for position, name in enumerate(classes)}
    positions |= {name: position for position, name in enumerate(classes)}  # case counts only where it must
    numbers = np.array([positions.get(name, positions.get(name.casefold(), -1)) for name in dataset.classes], np.int64)
    occurring = np.union1d(dataset.train.labels, dataset.test.labels)
    if unknown := [dataset.classes[label] for label in occurring if numbers[label] < 0]:
        raise DataError(
            f"the classes do not match: {dataset.name} has {listing(unknown)}, but the model knows only "
            f"{listing(classes)}; choose data like the model's, or train a model on this data"
        )
    train, test = (dataclasses.replace(split, labels=numbers[split.labels]) for split in (dataset.train, dataset.test))
    return dataclasses.replace(dataset, train=train, test=test, classes=tuple(classes))

"""From a data set's files to a Dataset: upright, with named classes and two splits."""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np

from tensorlite.datasets import adapting, cache, classes, sources
from tensorlite.datasets.arrays import read_pair
from tensorlite.datasets.dataset import Chunks, Dataset, Notify, Split, spell
from tensorlite.datasets.drawn import drawn_letters
from tensorlite.datasets.files import File
from tensorlite.datasets.folders import read_pictures
from tensorlite.datasets.layout import UnlabelledError
from tensorlite.datasets.locating import address, locate
from tensorlite.datasets.sampling import stratified_split
from tensorlite.datasets.tables import read_table
from tensorlite.errors import DataError

TEST_SHARE = 1 / 7  # as in EMNIST and MNIST
FALLBACK = (
    "EMNIST Letters was not found, so these are the built-in synthetic letters. "
    "To get the real ones, run: tensorlite data download emnist-letters"
)


@dataclasses.dataclass(frozen=True)
class Options:
    seed: int
    transpose: bool | None
    label_base: int | None
    image_size: int | None
    training: bool
    notify: Notify | None


def load(
    source: str | Path | None = None,
    *,
    download: bool = False,
    seed: int = 0,
    transpose: bool | None = None,
    label_base: int | None = None,
    image_size: int | None = None,
    training: bool = True,
    notify: Notify | None = None,
) -> Dataset:
    """Read a path, a name such as "emnist-balanced" or "drawn", or "PATH:NAME" for one of a folder's several data sets.

    Without a source, it is EMNIST Letters if they are found, else the built-in letters. `transpose` and `label_base`
    override what the form implies. `seed` picks the test rows where there is no test split. If not `training`, a lone
    test file is the test split, whole.
    """
    options = Options(seed, transpose, label_base, image_size, training, notify)
    with contextlib.ExitStack() as stack:
        located = None if source == "drawn" else locate(source, download, stack, notify)
        dataset = _read(*located, options) if located else drawn_letters(bool(transpose), notify)
    if not located and source is None and notify:
        notify(FALLBACK)
    if image_size:
        dataset = adapting.resize_dataset(dataset, (dataset.image_shape[0], image_size, image_size), notify)
    return dataset


def _read_splits(source: sources.Source, path: Path, notes: list[str], options: Options) -> tuple[dict, dict]:
    """The source's splits with their labels as stored, and the file that each one's labels came from."""
    parts = {
        "train": source.parts.get("train") or source.parts.get("whole"),
        "test": source.parts.get("test") or source.parts.get("validation"),
    }
    if "validation" in source.parts:
        notes.append("The validation files are " + ("left out." if "test" in source.parts else "the test split."))
    if "train" in source.parts and "whole" in source.parts:
        notes.append("Files that are named neither train nor test are left out.")
    splits: dict[str, Split] = {}
    origins: dict[str, object] = {}
    for part, by_role in parts.items():
        if by_role:
            form, files = sources.choose_files(by_role)
            try:
                splits[part] = _read_split(form, files, notes, options)
            except UnlabelledError:
                if not splits:
                    raise
                notes.append(f"{files[0]} has no labels, and is left out.")
                continue
            origins[part] = path if form == "pictures" else files[-1]
            if files[0].path != path and form == "table":
                notes.append(f"The {part} split is {files[0].relative}.")
    return splits, origins


def _read(source: sources.Source, path: Path, notes: list[str], options: Options) -> Dataset:
    splits, files = _read_splits(source, path, notes, options)
    name = source.name if source.name not in ("", "pictures") else "-".join(sources.words_of(_title(path)))
    hint = name if "fashion" in name else source.name  # Fashion-MNIST's files are named exactly as MNIST's
    names = _name_classes(source, hint, list(splits.values()), notes, options)
    for part, split in splits.items():
        splits[part] = dataclasses.replace(split, labels=classes.number(split.labels, names, files[part]))
    train, test = _two_splits(splits, files, notes, options)
    class_names = tuple(dict.fromkeys(names.values()))
    for part, split in (("training", train), ("test", test)):
        counts = np.bincount(split.labels, minlength=len(class_names))
        if len(split) and (lacking := [class_names[position] for position in np.flatnonzero(counts == 0)]):
            notes.append(f"Warning: the {part} split lacks {len(lacking)} of the classes: {classes.listing(lacking)}.")
    return Dataset(name, address(source, path), train, test, class_names, assumptions=list(dict.fromkeys(notes)))


def _title(path: Path) -> str:
    """The name of a data set whose files have none: its archive's or its folder's."""
    path = path.resolve()
    for name in (path.stem, path.parent.name, path.parent.parent.name):
        if sources.meaningful_words(name):
            return name
    return path.stem


def _read_split(form: str, files: list[File], notes: list[str], options: Options) -> Split:
    stored_as_emnist = form != "pictures" and files[0].kind != "npy" and "emnist" in files[0].relative.name.lower()
    transpose = stored_as_emnist if options.transpose is None else options.transpose
    if options.transpose is not None:
        notes.append("Images are transposed, as asked." if transpose else "Images are taken as upright, as asked.")
    elif transpose:
        notes.append("Images are stored transposed, as in EMNIST, and were set upright; --no-transpose overrides.")
    else:
        notes.append("Images are taken as upright; --transpose overrides.")
    size = options.image_size if form == "pictures" else None
    reader = {
        "pictures": lambda journal: read_pictures(files, journal, size),
        "arrays": lambda journal: read_pair(files[0], files[1], journal),
        "table": lambda journal: read_table(files[0], journal),
    }[form]

    def read(journal: cache.Journal) -> Chunks:
        for images, labels in reader(journal):
            yield np.ascontiguousarray(images.swapaxes(2, 3) if transpose else images), labels

    name = os.path.commonpath([str(file) for file in files]) if form == "pictures" else str(files[0])
    stamp = [(str(file.relative.parent.name), file.relative.name, file.stamp) for file in files]
    split, said = cache.convert(name, (os.path.abspath(name), transpose, size), stamp, read, options.notify)
    notes += said
    return split


def _name_classes(
    source: sources.Source, name: str, splits: list[Split], notes: list[str], options: Options
) -> classes.Names:
    if len({split.labels.dtype.kind for split in splits}) > 1:
        raise DataError("one split has numbers for labels and the other has names; write the labels alike in both")
    labels = np.concatenate([split.labels for split in splits])
    names: classes.Names
    if labels.dtype.kind == "U":
        names, sentence = classes.name_texts(labels)
    elif source.mapping and options.label_base is None:
        names = classes.read_mapping(source.mapping)
        sentence = f"Labels start at {min(names)}, and are named by {source.mapping.relative.name}"
    else:
        names, sentence = classes.name_numbers(labels, name, options.label_base)
    notes.append(sentence + ("." if labels.dtype.kind == "U" else "; --label-base overrides."))
    return names


def _two_splits(splits: dict[str, Split], files: dict, notes: list[str], options: Options) -> tuple[Split, Split]:
    """The training split and the test split, the second cut from the first if need be."""
    if len(splits) == 2:
        train, test = splits["train"], splits["test"]
        if train.images.shape[1:] != test.images.shape[1:]:
            sizes = f"{spell(train.images.shape[1:])} for training but {spell(test.images.shape[1:])} for testing"
            if files["train"] != files["test"]:
                raise DataError(f"{files['train']} and {files['test']} do not belong together: images are {sizes}")
            test = adapting.resize_split(test, train.images.shape[1:], options.notify)
        return train, test
    ((part, whole),) = splits.items()
    if part == "test" and not options.training:
        return Split(whole.images[:0], whole.labels[:0]), whole
    if len(whole) < 2:
        raise DataError(f"{files[part]} holds one image, which is too few to train and to test on")
    present = len(np.unique(whole.labels))
    count = max(1, round(len(whole) * TEST_SHARE), present if len(whole) >= 3 * present else 0)
    kept, aside = stratified_split(whole.labels, count, options.seed)
    lacking = "test" if part == "train" else "training"
    notes.append(
        f"There is no {lacking} split: a stratified {count:,} images (seed {options.seed}) are set aside to test."
    )
    return (
        adapting.take(whole, kept, f"the training rows of {files[part]}", options.notify),
        adapting.take(whole, aside, f"the test rows of {files[part]}", options.notify),
    )

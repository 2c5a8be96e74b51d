"""From a data set's files to a Dataset: upright, with named classes and two splits."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.datasets import adapting, classes
from tensorlite.datasets.dataset import Dataset, Split, check_resized, spell
from tensorlite.datasets.discovery import pairing
from tensorlite.datasets.discovery.folders import Labelled, label_pictures
from tensorlite.datasets.discovery.locating import address, locate
from tensorlite.datasets.discovery.naming import meaningful_words, words_of
from tensorlite.datasets.discovery.sources import Source
from tensorlite.datasets.files import File
from tensorlite.datasets.formats.idx_npy import read_array
from tensorlite.datasets.formats.picture_files import sample_of
from tensorlite.datasets.options import ReadOptions
from tensorlite.datasets.preparation import USUAL_SIDE, Preparation
from tensorlite.datasets.sampling import TEST_SHARE, keys_of, split_by_content, stratified_split
from tensorlite.datasets.synthetic import drawn_letters
from tensorlite.errors import DataError
from tensorlite.shell import command

SAMPLE = 32  # pictures that decide how all are prepared
FALLBACK = "EMNIST Letters was not found, so these are the built-in synthetic letters."


def load(source: str | Path | None = None, *, download: bool = False, **choices: Any) -> Dataset:
    """Read a path, a name such as "emnist-balanced" or "drawn", or "PATH:NAME" for one of a folder's several data sets.

    Without a source, it is EMNIST Letters if they are found, else the built-in letters. `choices` are the fields of
    `ReadOptions`, such as `seed`, `transpose`, `label_base`, `image_size`, `training` and `notify`.
    """
    options = ReadOptions(**choices)
    if options.image_size:
        check_resized(1, (1, options.image_size, options.image_size))
    with contextlib.ExitStack() as stack:
        located = None if source == "drawn" else locate(source, download, stack, options)
        dataset = _read(*located, options) if located else drawn_letters(bool(options.transpose), options.notify)
    if not located and source is None and options.notify:
        options.notify(f"{FALLBACK} To get the real ones, run: {command('data', 'download', 'emnist-letters')}")
    if dataset.preparation:
        return dataset
    dataset = adapting.resize_dataset(dataset, _shape(dataset.image_shape, options), options.notify)
    if options.preparation and not options.training:
        return replace(dataset, preparation=options.preparation)
    preparation = Preparation.for_images((dataset.train or dataset.test).images, dataset.classes)
    said = {"transpose_rows": options.transpose, "pixel_range": options.pixel_range}
    return replace(dataset, preparation=replace(preparation.searching(options.find_letters), **said))  # type: ignore[arg-type]


def _shape(own: tuple[int, ...], options: ReadOptions) -> tuple[int, ...]:
    shape = options.preparation.shape if options.preparation else options.shape or own
    return (shape[0], options.image_size, options.image_size) if options.image_size else shape


def _read(source: Source, path: Path, notes: list[str], options: ReadOptions) -> Dataset:
    if source.pictures:
        splits, preparation = _picture_splits(source, path, notes, options)
        origins: dict[str, object] = dict.fromkeys(splits, path)
    else:
        (splits, origins), preparation = _row_splits(source, path, notes, options), None
    name = source.name if source.name not in ("", "pictures") else "-".join(words_of(_title(path)))
    hint = name if "fashion" in name else source.name  # Fashion-MNIST's files are named exactly as MNIST's
    names = _name_classes(source, hint, list(splits.values()), notes, options)
    for part, split in splits.items():
        splits[part] = replace(split, labels=classes.number(split.labels, names, origins[part]))
    train, test = _two_splits(splits, origins, notes, options)
    class_names = tuple(dict.fromkeys(names.values()))
    for part, split in (("training", train), ("test", test)):
        counts = np.bincount(split.labels, minlength=len(class_names))
        if len(split) and (lacking := [class_names[position] for position in np.flatnonzero(counts == 0)]):
            notes.append(f"Warning: the {part} split lacks {len(lacking)} of the classes: {classes.listing(lacking)}.")
    said, seed = (
        list(dict.fromkeys(notes)),
        options.seed if len(splits) == 1 and options.training and options.set_aside else None,
    )
    return Dataset(name, address(source, path), train, test, class_names, False, said, preparation, seed)


def _title(path: Path) -> str:
    """The name of a data set whose files have none: its archive's or its folder's."""
    path = path.resolve()
    for name in (path.stem, path.parent.name, path.parent.parent.name):
        if meaningful_words(name):
            return name
    return path.stem


def _chosen(parts: Any, notes: list[str]) -> dict[str, str]:
    """Which of these parts is the training split, and which the test split."""
    if "validation" in parts:
        notes.append("The validation files are " + ("left out." if "test" in parts else "the test split."))
    if "train" in parts and "whole" in parts:
        notes.append("Files that are named neither train nor test are left out.")
    wanted = {"train": ("whole", "train"), "test": ("validation", "test")}  # the later one wins
    return {split: part for split, choices in wanted.items() for part in choices if part in parts}


def _row_splits(source: Source, path: Path, notes: list[str], options: ReadOptions) -> tuple[dict, dict]:
    """The splits with their labels as stored, and the file that each one's labels came from."""
    if model := options.preparation if not options.training else None:
        options = options.with_habits_of(model)
    splits: dict[str, Split] = {}
    origins: dict[str, object] = {}
    for name, part in _chosen(source.parts, notes).items():
        try:
            splits[name], origins[name] = pairing.pair_rows(source.parts[part], options, notes)
        except pairing.UnlabelledError:
            if not splits:
                raise
            notes.append(f"{source.parts[part]['images'][0]} has no labels, and is left out.")
            if part == "test" and "validation" in source.parts:
                notes[:] = [
                    note.replace("validation files are left out", "validation files are the test split")
                    for note in notes
                ]
                splits[name], origins[name] = pairing.pair_rows(source.parts["validation"], options, notes)
            continue
        if (first := pairing.image_files(source.parts[part])[0]).path != path and first.kind == "table":
            notes.append(f"The {name} split is {first.relative}.")
    if len(splits) == 1 and "part" in (whole := splits[name := next(iter(splits))]).facts:
        inner = pairing.by_part(whole, options)
        splits = {name: inner[part] for name, part in _chosen(inner, notes).items()}
        origins = dict.fromkeys(splits, origins[name])
    return splits, origins


def _picture_splits(source: Source, path: Path, notes: list[str], options: ReadOptions) -> tuple[dict, Preparation]:
    parts, numbers, writers = label_pictures(source.pictures, source.lists, options, notes)
    if not parts:
        raise DataError(f"the pictures in {path} have no labels; give each class a folder, or add a list of labels")
    chosen = {name: parts[part] for name, part in _chosen(parts, notes).items()}
    if options.preparation and not options.training and len(chosen) == 2 and not numbers:
        del chosen["train"]  # a model is to be scored, and reading pictures is slow
    first = _prepare_for(next(iter(chosen.values())), options)
    check_resized(max(map(len, chosen.values())), first.shape)
    splits = {}
    for name, labelled in chosen.items():
        splits[name] = pairing.pair_pictures(labelled, numbers, writers, first, options, notes)
    notes.append(f"{first}; {first.opposite_flag}{' or --image-size' * options.training} overrides.")
    return splits, first


def _prepare_for(labelled: Labelled, options: ReadOptions) -> Preparation:
    """The model's preparation, or one that suits these pictures; and either as the options change it."""
    preparation, letters = options.preparation, options.find_letters
    if preparation is None:
        sample = [picture for _, picture in sample_of([*labelled], SAMPLE)]
        preparation = Preparation.for_pictures(sample, options.image_size, options.photo_side)
        if letters:
            preparation = Preparation((1, USUAL_SIDE, USUAL_SIDE), "paper")
    if letters is None and options.training and max(map(len, labelled.values())) != 1:
        letters = False  # a letter model that goes on to learn other things takes them whole
    turned = preparation.transpose_pictures if options.transpose is None else options.transpose
    return replace(preparation.searching(letters), shape=_shape(preparation.shape, options), transpose_pictures=turned)


def _name_classes(
    source: Source, name: str, splits: list[Split], notes: list[str], options: ReadOptions
) -> classes.Names:
    if len({split.labels.dtype.kind for split in splits}) > 1:
        raise DataError("one split has numbers for labels and the other has names; write the labels alike in both")
    labels = np.concatenate([split.labels for split in splits])
    names: classes.Names
    if labels.dtype.kind == "U":
        if not source.pictures and (gaps := classes.gaps_among(set(labels.tolist()))):
            raise DataError(f"the label {min(gaps)!r} stands for a missing one; label those rows, or remove them")
        names, sentence = classes.name_texts(labels)
    elif source.mapping and options.label_base is None:
        names = classes.read_mapping(source.mapping, _lines_of(source.mapping))
        sentence = f"Labels start at {min(names)}, and are named by {source.mapping.relative.name}"
    elif listed := _listed_names(source, labels, options.label_base):
        names, sentence = listed
    else:
        names, sentence = classes.name_numbers(labels, name, options.label_base, options.classes == classes.LETTERS)
    notes.append(sentence + ("." if labels.dtype.kind == "U" else "; --label-base overrides."))
    return names


def _lines_of(file: File) -> list[str]:
    if file.kind != "npy":
        return [line.strip() for _, line in file.lines()]
    array = read_array(file)
    return [
        " ".join(row)
        for row in (array.astype(int) if array.dtype.kind == "f" else array).astype(str).reshape(len(array), -1)
    ]


def _listed_names(source: Source, labels: np.ndarray, base: int | None) -> tuple[dict[int, str], str] | None:
    """The classes from the shortest list of names that has one for each label."""
    lists = [(_lines_of(file), file) for file in source.names if "feature" not in file.relative.name]
    for names, file in sorted(lists, key=lambda each: len(each[0])):
        first = int(labels.min() > 0 and labels.max() == len(names)) if base is None else base
        if labels.max() < first + len(names) and len(set(names)) == len(names):
            return dict(enumerate(names, first)), f"Labels start at {first}, and are named by {file.relative.name}"
    return None


def _two_splits(splits: dict[str, Split], files: dict, notes: list[str], options: ReadOptions) -> tuple[Split, Split]:
    """The training split and the test split, the second cut from the first if need be."""
    if len(splits) == 2:
        train, test = splits["train"], splits["test"]
        if train.images.shape[1:] != test.images.shape[1:]:
            sizes = f"{spell(train.images.shape[1:])} for training but {spell(test.images.shape[1:])} for testing"
            raise DataError(f"{files['train']} and {files['test']} do not belong together: images are {sizes}")
        return train, test
    ((part, whole),) = splits.items()
    if not options.training:
        whole = replace(whole, facts={**whole.facts, "key": keys_of(whole)})
        return Split(whole.images[:0], whole.labels[:0]), whole
    if not options.set_aside:
        return whole, Split(whole.images[:0], whole.labels[:0])
    if len(whole) < 2:
        raise DataError(f"{files[part]} holds one image, which is too few to train and to test on")
    if options.split_by == "class":
        present = len(np.unique(whole.labels))
        count = max(1, round(len(whole) * TEST_SHARE), present if len(whole) >= 3 * present else 0)
        kept, aside = stratified_split(whole.labels, count, options.seed)
    else:
        whole = replace(whole, facts={**whole.facts, "key": keys_of(whole)})
        kept, aside = split_by_content(whole.facts["key"], options.seed)
    lacking = "test" if part == "train" else "training"
    picked = f"{len(aside):,} images (split seed {options.seed})"
    notes.append(f"There is no {lacking} split: {picked} are set aside to test.")
    return (
        adapting.take(whole, kept, f"the training rows of {files[part]}", options.notify),
        adapting.take(whole, aside, f"the test rows of {files[part]}", options.notify),
    )

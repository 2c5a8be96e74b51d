"""Pairing images with their labels and their splits, whatever forms they came in."""

import os
from dataclasses import replace

import numpy as np

from tensorlite.datasets import adapting, cache
from tensorlite.datasets.dataset import Chunks, Split, spell
from tensorlite.datasets.discovery.folders import Labelled
from tensorlite.datasets.discovery.naming import WRITER_NAME, describe, meaningful_words, part_of, series, words_of
from tensorlite.datasets.discovery.sources import Part
from tensorlite.datasets.files import File
from tensorlite.datasets.formats.cifar import read_records
from tensorlite.datasets.formats.csv_layout import are_parts, chosen_column, is_one_hot, plain_name
from tensorlite.datasets.formats.csv_rows import read_table
from tensorlite.datasets.formats.idx_npy import header_of, read_array, read_images
from tensorlite.datasets.formats.label_lists import as_labels, read_labels
from tensorlite.datasets.formats.libsvm import read_sparse
from tensorlite.datasets.formats.picture_files import read_pictures
from tensorlite.datasets.options import ReadOptions
from tensorlite.datasets.preparation import Preparation
from tensorlite.errors import DataError
from tensorlite.terminal import natural

# Each yields images, and their labels if the file has them; an empty array if it does not.
READERS = {"idx": read_images, "npy": read_images, "table": read_table, "libsvm": read_sparse, "cifar": read_records}
QMNIST_COLUMNS, QMNIST_WRITER = 8, 2


class UnlabelledError(DataError):
    """Images alone, such as a competition's test file."""


def pair_pictures(
    labelled: Labelled,
    numbers: bool,
    writers: Labelled,
    preparation: Preparation,
    options: ReadOptions,
    notes: list[str],
) -> Split:
    """With `numbers`, labels that are all whole numbers are taken as such."""
    files = list(labelled)
    names = [str(file) for file in files]
    name, stamp = os.path.commonpath(names), [(str(file.relative), file.stamp) for file in files]
    slot = os.path.abspath(name), os.path.abspath(names[0]), preparation
    split, said = cache.convert(
        name, slot, stamp, lambda journal: read_pictures(files, preparation, journal), options.notify
    )
    notes += said
    labels = as_labels(name, [*labelled.values()]) if numbers else np.array([*labelled.values()])
    facts = {**split.facts, "file": np.array(names)[split.labels]}
    if writers:
        facts["writer"] = np.array([writers.get(file, "") for file in files])[split.labels]
    return replace(split, labels=labels[split.labels], facts=facts, name=name)


def read_rows(files: list[File], options: ReadOptions, notes: list[str]) -> Split:
    """The upright images of a file, or of its shards."""
    transpose = _is_transposed(files[0], options, notes)

    def read(journal: cache.Journal) -> Chunks:
        shape = None
        for file in files:
            for images, labels in READERS[file.kind](file, journal, options):
                if images.shape[1:] != (shape := shape or images.shape[1:]):
                    raise DataError(f"{file} has images of {spell(images.shape[1:])}, but {files[0]} of {spell(shape)}")
                journal.total = journal.total if len(files) == 1 else None
                yield np.ascontiguousarray(images.swapaxes(2, 3) if transpose else images), labels

    name = str(files[0]) + f" and {len(files) - 1} more" * (len(files) > 1)
    slot = os.path.abspath(name), transpose, options.pixel_range, options.label_column
    split, said = cache.convert(name, slot, [file.stamp for file in files], read, options.notify)
    notes += said
    return replace(split, facts={**split.facts, "row": np.arange(len(split.images))}, name=name)


def _is_transposed(file: File, options: ReadOptions, notes: list[str]) -> bool:
    if options.transpose is not None:
        notes.append(
            "Images are transposed, as asked." if options.transpose else "Images are taken as upright, as asked."
        )
        return options.transpose
    name = file.relative.name
    named = any(word.startswith("emnist") for word in words_of(name))
    origin = "EMNIST" if named and file.kind != "npy" else None
    if file.packed_as == "matlab" and len(header_of(file).shape) == 2:
        origin = "MATLAB"
    if origin:
        notes.append(f"Images are stored transposed, as in {origin}, and were set upright; --no-transpose overrides.")
    else:
        notes.append("Images are taken as upright; --transpose overrides.")
    return bool(origin)


def pair_rows(part: Part, options: ReadOptions, notes: list[str]) -> tuple[Split, object]:
    """A split from tables or arrays, and where its labels came from."""
    if not part["images"]:
        raise _lacking(part["labels"], "images")
    files = image_files(part)
    candidates = [file for file in part["labels"] if describe(file.relative).role == "labels"] or part["labels"]
    apart = bool(candidates) and describe(files[0].relative).role == "images"
    split = read_rows(files, replace(options, label_column=None) if apart else options, notes)
    count = len(split.images)
    if len(writers := _writers(files, part["others"])) == count:
        split = replace(split, facts={**split.facts, "writer": writers})
    if len(split.labels) and not apart:
        if len(split.labels) != count:
            raise DataError(f"only some of {split.name} have labels; add the others, or move those files away")
        return split, split.name
    if not candidates:
        raise _lacking(part["images"], "labels")
    for file in part["labels"]:
        if file.kind == "npy" and header_of(file).dtype.kind == "U" and are_parts(sides := read_array(file)):
            split = replace(split, facts={**split.facts, "part": np.array([part_of(side) or "" for side in sides])})
            candidates = [each for each in candidates if each != file] or candidates
    shards = _with_shards(_label_file(candidates, count, options), candidates)
    labels = np.concatenate([_labels(file, count if len(shards) == 1 else None, options, notes) for file in shards])
    if count != len(labels):
        raise DataError(
            f"{split.name} has {count:,} images but {shards[0]} has {len(labels):,} labels; the counts must be "
            "equal, so one of the files is damaged or belongs to another split"
        )
    return replace(split, labels=labels), shards[0]


def image_files(part: Part) -> list[File]:
    """Of copies of one file, the one that is quickest to read; and of arrays, the one that is not flat."""

    def rank(file: File) -> tuple[object, ...]:
        axes = len(header_of(file).shape) if file.kind in ("idx", "npy") else 0
        return -axes if part["labels"] else axes, bool(file.archive), len(str(file.relative))

    return _with_shards(min(part["images"], key=rank), part["images"])


def _writers(images: list[File], arrays: list[File]) -> np.ndarray:
    """From the arrays that are named as the images are, but for a word such as writers; or from QMNIST's labels."""
    found = []
    for words in (meaningful_words(file.relative) for file in images):
        for file in arrays:
            more = "".join(word for word in meaningful_words(file.relative) if word not in words)
            if WRITER_NAME.fullmatch(more):
                found.append(_as_text(read_array(file).ravel()))
                break
            if not more and file.kind == "idx" and header_of(file).shape[1:] == (QMNIST_COLUMNS,) and "qmnist" in words:
                found.append(_as_text(read_array(file)[:, QMNIST_WRITER]))
                break
    return np.concatenate(found) if found else np.empty(0)


def _as_text(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    return np.char.mod("%.17g", values) if values.dtype.kind == "f" else values


def _with_shards(file: File, others: list[File]) -> list[File]:
    alike = {describe(each.relative).serial: each for each in others if series(each.relative) == series(file.relative)}
    return sorted({**alike, describe(file.relative).serial: file}.values(), key=natural)


def _lacking(files: list[File], missing: str) -> DataError:
    for file in files:
        if describe(file.relative).role == missing and file.kind in ("idx", "npy"):
            found = "labels" if missing == "images" else "images"
            return DataError(f"{file} holds {found}, whatever its name says; were the files swapped?")
    if missing == "labels" and files[0].kind == "table":
        return UnlabelledError(f"{files[0]} has columns of pixels but none of labels, and no file of labels; add one")
    return DataError(f"{files[0]} has no file of {missing} beside it; both are needed, under matching names")


def _label_file(candidates: list[File], count: int, options: ReadOptions) -> File:
    def title(file: File) -> str:
        return plain_name(file.relative.name.partition(".")[0])

    fitting = [file for file in candidates if options.label_column and plain_name(options.label_column) in title(file)]
    fitting = fitting or [file for file in candidates if file.kind != "npy" or header_of(file).shape[0] == count]
    if len({describe(file.relative).stem for file in fitting}) > 1:
        choices = " or ".join(sorted({title(file) for file in fitting}))
        raise DataError(f"the labels beside {fitting[0]} may be {choices}; say which with --label-column")
    return min(fitting or candidates, key=lambda file: (bool(file.archive), len(str(file.relative))))


def _labels(file: File, count: int | None, options: ReadOptions, notes: list[str]) -> np.ndarray:
    """Whole numbers or text, from a list, a column, one-hot rows, or rows that say more about each image."""
    if file.kind not in ("idx", "npy"):
        return read_labels(file, count, options)
    labels = read_array(file)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind not in "US" and is_one_hot(labels):
            return labels.argmax(axis=1)
        if file.kind != "idx" and not options.label_column:
            raise DataError(f"{file} is {spell(labels.shape)} but not one-hot; say which column with --label-column")
        column = chosen_column(file, options.label_column or "1", [""] * labels.shape[1])
        notes.append(f"Labels are column {column + 1} of {labels.shape[1]}; --label-column overrides.")
        labels = labels[:, column]
    labels = labels.ravel()
    if labels.dtype.kind in "US":
        return _as_text(labels)
    if not (whole := (np.abs(labels.astype(np.float64)) < 2**31) & (labels == np.floor(labels))).all():
        raise DataError(f"{file} has the label {labels[~whole][0]}; labels are small whole numbers, or names")
    return labels.astype(np.int64)


def by_part(split: Split, options: ReadOptions) -> dict[str, Split]:
    """The splits of a file that has a column which names them."""
    parts = split.facts["part"]
    return {
        part or "whole": adapting.take(
            split, np.flatnonzero(parts == part), f"the {part} rows of {split.name}", options.notify
        )
        for part in np.unique(parts).tolist()
    }

"""From what the user named to a Dataset."""

import contextlib
import dataclasses
import os
from pathlib import Path

import numpy as np

from tensorlite.datasets import adapting, cache, classes, sources
from tensorlite.datasets.arrays import read_pair
from tensorlite.datasets.dataset import Chunks, Dataset, Notify, Split, spell
from tensorlite.datasets.downloads import DOWNLOADS, fetch
from tensorlite.datasets.drawn import drawn_letters
from tensorlite.datasets.files import File
from tensorlite.datasets.folders import read_pictures
from tensorlite.datasets.layout import UnlabelledError
from tensorlite.datasets.sampling import stratified_split
from tensorlite.datasets.tables import read_table
from tensorlite.errors import DataError

DEFAULT = "emnist-letters"
EMNIST_PACKAGE_CACHE = "~/.cache/emnist"  # where the emnist package on PyPI keeps the archive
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
        located = None if source == "drawn" else _locate(source, download, stack, notify)
        dataset = _read(*located, options) if located else drawn_letters(notify)
    if not located and source is None and notify:
        notify(FALLBACK)
    if image_size:
        dataset = adapting.resize_dataset(dataset, (dataset.image_shape[0], image_size, image_size), notify)
    return dataset


def _places(notify: Notify | None) -> list[Path]:
    """Where a data set that is asked for by name may be."""
    named = os.environ.get("TENSORLITE_DATA")
    places = [named, "gzip", "data", cache.folder() / "downloads", EMNIST_PACKAGE_CACHE]
    if named and notify and not os.path.exists(os.path.expanduser(named)):
        notify(f"Warning: TENSORLITE_DATA names {named}, which does not exist.")
    return [Path(path) for path in map(os.path.expanduser, filter(None, places)) if os.path.exists(path)]


def _locate(
    source: str | Path | None, download: bool, stack: contextlib.ExitStack, notify: Notify | None
) -> tuple[sources.Source, Path, list[str]] | None:
    """The wanted data set's files, the path that they were found at, and what was assumed on the way."""
    text = DEFAULT if source is None else str(source)
    name = DEFAULT if text.lower() == "emnist" else text.lower().replace("_", "-")
    if os.path.exists(path := Path(os.path.expanduser(text))) and text:
        return _pick(sources.find(path, stack), path, None)
    folder, _, wanted = text.rpartition(":")
    if os.path.exists(path := Path(os.path.expanduser(folder))) and folder:
        return _pick(sources.find(path, stack), path, wanted.lower())
    if name not in DOWNLOADS:
        raise DataError(f"{text} does not exist, nor is it the name of a data set (drawn, {', '.join(DOWNLOADS)})")
    for place in _places(notify):
        found = sources.find_emnist(place, stack)
        if name in found:
            return _pick(found, place, name)
        for each in found.values():
            if each.damage and each.name not in DOWNLOADS and not download:  # an archive that would not open
                raise each.damage
    if download:
        path = fetch(name, notify)
        return _pick(sources.find(path, stack), path, name)
    if source is not None:
        raise DataError(f"{name} was not found; name its folder with --data, or run: tensorlite data download {name}")
    return None


def _pick(found: dict[str, sources.Source], path: Path, wanted: str | None) -> tuple[sources.Source, Path, list[str]]:
    if not found:
        raise DataError(
            f"{path} holds no data set: no IDX, CSV or NumPy files, and no folder of pictures for each class"
        )
    names, notes = ", ".join(sorted(name or "unnamed" for name in found)), []
    if wanted is None and len(found) > 1 and DEFAULT in found:
        wanted = DEFAULT
        notes.append(f"{path} holds several data sets ({names}): using {DEFAULT}; --data {path}:NAME takes another.")
    elif wanted is None and len(found) == 1:
        (wanted,) = found
    source = found.get("" if wanted == "unnamed" else str(wanted)) or found.get(f"emnist-{wanted}")
    if source is None:
        raise DataError(f"{path} holds the data sets {names}; name one of its files, or choose with --data {path}:NAME")
    if source.damage:
        raise source.damage
    return source, path, notes + source.notes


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
    needs_name = source.name != DEFAULT and (source.has_neighbours or (source.name in DOWNLOADS and path.is_dir()))
    again = f"{path.resolve()}:{source.name or 'unnamed'}" if needs_name else str(path.resolve())
    return Dataset(name, again, train, test, class_names, assumptions=list(dict.fromkeys(notes)))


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

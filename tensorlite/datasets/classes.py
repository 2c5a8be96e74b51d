"""From the labels in a file to named classes."""

import re
import string
import unicodedata
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tensorlite.datasets.dataset import MOST_CLASSES
from tensorlite.errors import DataError

LETTERS = tuple(string.ascii_lowercase)
MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
EMNIST = {  # each split's classes, for folders that lack the mapping files
    "emnist-letters": LETTERS,
    "emnist-balanced": MERGED,
    "emnist-bymerge": MERGED,
    "emnist-byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "emnist-digits": string.digits,
    "emnist-mnist": string.digits,
}
FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")

GAPS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}

Names = Mapping[int, str] | Mapping[str, str]  # from a label to its class, in the classes' order


def read_mapping(file: object, lines: list[str]) -> dict[int, str]:
    """EMNIST's lines of a label and character codes. Where both cases are given, the small letter names the class."""
    try:
        rows = [line.split() for line in lines]
        names = {int(row[0]): chr(int(row[1:][-1])) for row in rows}
    except (ValueError, IndexError, OverflowError):
        names = {}
    if not names:
        raise DataError(f"{file} should have a label and character codes on each line; mend it or remove it")
    return dict(sorted(names.items()))


def name_numbers(labels: np.ndarray, name: str, base: int | None, for_letters: bool) -> tuple[dict[int, str], str]:
    """Classes for numeric labels, and a sentence that says which. `name` is the data set's, in small letters.

    Numbers are letters only if that name says so, or if they are `for_letters`: a model whose classes are a to z.
    """
    values = _without_stray(*np.unique(labels, return_counts=True))
    low, high = values[0], values[-1]
    if values == [-1, 1] and base is None:
        return {-1: "-1", 1: "1"}, "Labels are -1 and 1"
    called_letters = bool(re.search(r"\b(letters|alphabets?|a-z)\b", name))
    known: Sequence[str] | None = EMNIST.get(name)
    if not known and len(values) <= 11:
        known = FASHION if "fashion" in name else string.digits if name in ("mnist", "kmnist") and low == 0 else None
    if not known and (called_letters or (for_letters and high >= 25)) and np.mean(labels > 26) < 0.02:
        known = LETTERS
    if not known:
        names = {value: str(value - (base or 0)) for value in values if value >= (base or 0)}
        return names, f"Labels run from {low} to {high}" + (f", and classes from {low - base}" if base else "")
    if base is None:
        from_zero = (low == 0 and high < 26) or "a-z" in name or (high == 25 and not called_letters)
        base = int(known is LETTERS and not from_zero)
    return dict(enumerate(known, base)), f"Labels run from {base} ({known[0]}) to {base + len(known) - 1} ({known[-1]})"


def _without_stray(values: np.ndarray, counts: np.ndarray) -> list[int]:
    """The labels that occur, but for a rare one that lies well beyond an unbroken run: that is damage, not a class."""
    if len(values) > 3 and values[-2] < len(values):
        gap, rarity = values[-1] - values[-2], counts[:-1].mean() / counts[-1]
        if (gap > len(values) and rarity > 1.5) or (gap > 1 and rarity > 50):
            return values[:-1].tolist()
    return values.tolist()


def name_texts(labels: np.ndarray) -> tuple[dict[str, str], str]:
    """Classes for labels that are text, spelt as they are. Only words that differ in case alone are one class."""
    clean = {label: unicodedata.normalize("NFKC", label).strip() for label in np.unique(labels).tolist()}
    check_spelling(clean, "a file of labels")
    words = {name.casefold(): name for name in clean.values() if len(name) > 1}
    clean = {label: words.get(name.casefold(), name) for label, name in clean.items()}
    return dict(sorted(clean.items(), key=lambda item: item[1])), "Labels are the names of their classes"


def check_spelling(labels: Collection[str], file: object) -> None:
    if garbled := [label for label in labels if "\ufffd" in label]:
        raise DataError(f"{file} has the label {garbled[0]!r}, so classes could be mixed up; save it as UTF-8")


def gaps_among(labels: Collection[str]) -> set[str]:
    """What R, pandas and Excel write for a missing value. Among codes such as EU and AS, NA is one of them."""
    are_codes = all(label.isupper() and len(label) in (2, 3) for label in labels if label)
    return {*labels} & (GAPS - {"NA"} if are_codes else GAPS)


def number(labels: np.ndarray, names: Names, file: object) -> np.ndarray:
    """Each label's class number."""
    classes = {name: position for position, name in enumerate(dict.fromkeys(names.values()))}
    if len(classes) > MOST_CLASSES:
        raise DataError(f"{file} has {len(classes):,} different labels, past the limit of {MOST_CLASSES:,} classes")
    values, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
    for value, row in zip(values.tolist(), first_rows, strict=True):
        if value not in names:
            valid = f"{min(names)} to {max(names)}" if names else "0 and up"
            raise DataError(
                f"{file}: the label {value} of image {row + 1:,} is out of range ({valid}); the file is damaged or "
                "belongs to another data set, or its labels need --label-base"
            )
    return np.array([classes[names[value]] for value in values.tolist()], np.int64)[inverse]


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

"""How a CSV file is laid out, worked out from its first lines and from a sample of the rest."""

import csv
import functools
import math
import re
import statistics
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tensorlite.errors import DataError

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}  # commas last: they may be decimal ones
LEAST_CELLS = 5
LABEL_NAME = re.compile(r"(class|label|target|letter|character|char|digit|category|y)s?(id|name)?")
INDEX_NAME = re.compile(r"|index|idx|unnamed\d*|(row|image|sample)?(id|no|nr|number)?")
# How pandas renames a row of zeros that it took for a header: 0.1 to 0.9, then 0.10.
PANDAS_DUPLICATES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.1]

Line = tuple[int, str]  # its number, from 1, and its text


class UnlabelledError(DataError):
    """A table of pixels alone, such as a competition's test file."""


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    width: int  # the most cells that a row may have
    label: int
    pixels: np.ndarray  # their columns, in the image's order
    gain: int  # 255 for pixels from 0 to 1, else 1
    label_form: str  # "number", "character" or "name"
    notes: list[str]


def split(line: str, separator: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return [line]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@functools.lru_cache(4096)
def to_number(cell: str) -> float:
    """A cell's value, with a decimal point or a decimal comma; NaN if it has none."""
    try:
        return math.nan if "_" in cell else float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        return math.nan


def _is_data(cells: list[str]) -> bool:
    """Whether a row is an image, and not a title or a header. Headers may be made of numbers."""
    values = np.array([to_number(cell) for cell in cells if cell])
    numbers = values[np.isfinite(values)]
    if len(numbers) < max(LEAST_CELLS - 1, len(values) / 2):
        return False
    return not (_is_renamed_row(cells) or (numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()))


def _is_renamed_row(cells: list[str]) -> bool:
    return any([to_number(cell) for cell in cells[start : start + 10]] == PANDAS_DUPLICATES for start in range(4))


def survey(name: object, top: list[Line], sample: list[Line]) -> Layout:
    """`top` is the first lines that are not blank; `sample` is spread evenly over the whole file."""
    separator = next((each for each in SEPARATORS if any(_is_data(split(line, each)) for _, line in top)), None)
    if separator is None:
        raise DataError(f"{name} has no rows of numbers; each row should hold a label and an image's pixels")
    first_line = next(number for number, line in top if _is_data(split(line, separator)))
    rows = [split(line, separator) for number, line in sorted({*top, *sample}) if number >= first_line]
    usual = statistics.mode(map(len, rows))
    header = _header([split(line, separator) for number, line in top if number < first_line], usual)
    width = max(usual, len(header))
    if width * len(rows) > 20 * sum(map(len, rows)):
        raise DataError(f"{name}, line {first_line}: the rows are far shorter than the header; the file is damaged")
    rows = [(row + [""] * width)[:width] for row in rows]
    values = np.array([[to_number(cell) for cell in row] for row in rows])
    values[~(np.abs(values) < 1e15)] = np.nan
    filled = [column for column in range(width) if any(row[column] for row in rows)]
    label, pixels = _columns(name, header + [""] * (width - len(header)) if header else [], filled, values)

    brightest = np.nan_to_num(values[:, pixels]).max(axis=1)
    gain = 255 if ((brightest > 0) & (brightest <= 1)).sum() > (brightest > 1).sum() else 1
    label_form = _label_form([row[label] for row in rows])
    note = f"Rows start on line {first_line}, split by {SEPARATORS[separator]}, with the label in column {label + 1}"
    notes = [f"{note} and pixels from 0 to {255 // gain}."]
    if ignored := sorted({*filled} - {label, *pixels}):
        notes.append(
            f"Left out, as neither label nor pixel: column {', '.join(str(column + 1) for column in ignored)}."
        )
    return Layout(separator, first_line, width, label, np.array(pixels), gain, label_form, notes)


def _header(above: list[list[str]], width: int) -> list[str]:
    """The columns' names, in small letters and digits: the most varied of the full rows above the data."""
    full = [row for row in above if sum(map(bool, row)) > width / 2 and not _is_renamed_row(row)]
    names = max(full, key=lambda row: len(set(row)), default=[])
    names = [re.sub(r"\W|_", "", re.sub(r"(?<=\d)\W(?=\d)", "x", name.lower())) for name in names]
    return ["", *names] if len(names) == width - 1 else names  # R leaves the index's name out


def _label_form(labels: list[str]) -> str:
    """What nearly all labels are, so that the rest can be reported."""
    odd = [label for label in labels if not math.isfinite(to_number(label))]
    if len(odd) <= len(labels) * (0.1 if all(len(label) == 1 for label in odd) else 0.34):
        return "number"
    return "character" if sum(len(label) != 1 for label in labels) <= len(labels) * 0.1 else "name"


def _is_square(count: int) -> bool:
    return count > 1 and math.isqrt(count) ** 2 == count


def _columns(name: object, header: list[str], filled: list[int], values: np.ndarray) -> tuple[int, list[int]]:
    """The label's column and the pixels' columns. `values` is the sample, with NaN for what is not a number."""
    named = [column for column in filled if header and LABEL_NAME.fullmatch(header[column])]
    others = [c for c in filled if c not in named and not (header and INDEX_NAME.fullmatch(header[c]))]
    texts = [column for column in others if np.isfinite(values[:, column]).mean() < 0.5]
    pixels = _numbered_columns(header) or [column for column in others if column not in texts]
    candidates = sorted(named, key=lambda column: header[column] != "label")[:1] or sorted({*others} - {*pixels})
    spare = len(pixels) - math.isqrt(len(pixels)) ** 2
    if spare == 2 - bool(candidates) and len(np.unique(values[:, pixels[0]])) == len(values):
        pixels = pixels[1:]  # an index: no two rows have the same
    if not candidates and _is_square(len(pixels) - 1):
        candidates = [pixels.pop(_label_end(values[:, pixels]))]
    if not _is_square(len(pixels)):
        raise DataError(
            f"{name} has {len(filled):,} columns, which is not a label and the pixels of a square grey image (785 for "
            "28×28); mend its columns, or save other shapes as .npz"
        )
    if not candidates:
        raise UnlabelledError(f"{name} has {len(pixels):,} filled columns of pixels but none of labels; add one")
    if len(candidates) > 1:
        columns = " or ".join(str(column + 1) for column in candidates)
        raise DataError(f"{name} may have its labels in column {columns}; name the right one label, in a header row")
    return candidates[0], pixels


def _numbered_columns(header: list[str]) -> list[int]:
    """The columns with names like pixel7 or 3x12, in the order of those numbers, if they make up a square."""
    patterns = [re.sub(r"\d+", "#", name) for name in header]
    common, count = Counter(patterns).most_common(1)[0] if header else ("", 0)
    if "#" not in common or not _is_square(count) or count < len(header) / 2:
        return []
    places = {
        c: [int(n[:9]) for n in re.findall(r"\d+", header[c])] for c, each in enumerate(patterns) if each == common
    }
    columns = list(places)
    return (
        columns
        if columns == sorted(columns, key=lambda c: places[c][::-1])
        else sorted(columns, key=places.__getitem__)
    )


def _label_end(values: np.ndarray) -> int:
    """0 or -1: the end column that holds whole numbers, and is less like the pixels beside it."""

    def unlikeness(columns: np.ndarray) -> tuple[bool, float]:
        end, beside = columns[:, 0], columns[:, 1:3]
        return bool((end == np.rint(end)).mean() > 0.9), abs(end.mean() - beside.mean()) / (beside.std() + 1)

    values = np.nan_to_num(values)
    return 0 if unlikeness(values) >= unlikeness(values[:, ::-1]) else -1

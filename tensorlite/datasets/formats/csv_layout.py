"""How a CSV file is laid out, worked out from its first lines and from a sample of the rest."""

import contextlib
import csv
import functools
import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tensorlite.datasets.discovery.naming import WRITER_NAME, part_of
from tensorlite.datasets.files import MEASUREMENTS, NumberedLine
from tensorlite.datasets.formats.pixel_ranges import flat_shape
from tensorlite.errors import DataError

# Commas may be decimal ones, and spaces may pad any other separator, so they come last.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
LEAST_CELLS = 5
QUOTED = re.compile(r'"[^"]*"|["\']')
LABEL_NAME = re.compile(r"(fine)?(class|label|target|letter|character|char|digit|category|y)s?(id|name)?")
INDEX_NAME = re.compile(r"|index|idx|unnamed\d*|(row|image|sample)?(id|no|nr|number)?")
# How pandas renames a row of zeros that it took for a header: 0.1 to 0.9, then 0.10.
PANDAS_DUPLICATES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.1]


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    first_line: int
    width: int  # the most cells that a row may have
    label: list[int]  # its column; several if it is one-hot, and none if there is no label
    part: int | None  # the column that says train or test
    writer: int | None  # and the one that says who made the image
    pixels: np.ndarray  # their columns, in the image's order
    sample: np.ndarray  # of the pixels, by row
    label_form: str  # "number", "character" or "name"
    notes: list[str]


def separator_of(lines: Sequence[str]) -> str | None:
    """The one that most of these lines have. Each is sniffed by itself, since titles and notes have none."""
    sniffer, found = csv.Sniffer(), Counter[str]()
    sniffer.preferred = [*SEPARATORS]
    for line in lines:
        with contextlib.suppress(csv.Error):
            found[sniffer.sniff(QUOTED.sub("x", line.strip(" \n"))[:1000], "".join(SEPARATORS)).delimiter] += 1
    return next((each for each, count in found.most_common(1) if count > len(lines) / 2), None)


def split(line: str, separator: str) -> list[str]:
    """A line's cells, without the empty ones at its end."""
    try:
        cells = [
            cell.strip()
            for cell in next(csv.reader([line.lstrip(" ")], delimiter=separator, skipinitialspace=True), [])
        ]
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


def plain_name(name: str) -> str:
    """A column's name in small letters and digits."""
    return re.sub(r"\W|_", "", re.sub(r"(?<=\d)\W(?=\d)", "x", name.lower()))


def chosen_column(name: object, choice: str, header: list[str]) -> int:
    """The column that --label-column means. `header` has a plain name, or "", for each."""
    places = {"first": 0, "last": len(header) - 1} | {title: at for at, title in enumerate(header) if title}
    places |= {str(at + 1): at for at in range(len(header))}
    if plain_name(choice) not in places or choice.startswith("-"):
        raise DataError(f"{name} has no column {choice!r}; give --label-column a name, 1 to {len(header)}, or last")
    return places[plain_name(choice)]


def are_parts(cells: Collection[str]) -> bool:
    """Whether a column says of each row whether it is for training or for testing."""
    return len(words := {*cells} - {""}) in range(1, 6) and all(map(part_of, words))


def writer_column(header: list[str]) -> int | None:
    return next((at for at, title in enumerate(header) if WRITER_NAME.fullmatch(plain_name(title))), None)


def is_one_hot(values: np.ndarray) -> bool:
    if values.ndim != 2 or values.shape[1] < 2:
        return False
    return bool(((values == 1).sum(axis=1) == 1).all() and np.count_nonzero(values) == len(values))


def survey(name: object, top: list[NumberedLine], sample: list[NumberedLine], label_column: str | None) -> CsvLayout:
    """`top` is the first lines that are not blank; `sample` is spread evenly over the whole file."""
    longest = sorted((line for _, line in top), key=len)[-9:]
    separator = separator_of([line for line in longest if len(line) > len(longest[-1]) / 10])
    if separator is None or not any(_is_data(split(line, separator)) for _, line in top):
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
    header = header + [""] * (width - len(header)) if header else []
    texts = [column for column in filled if np.isnan(values[:, column]).all()]
    part = next((column for column in texts if are_parts([row[column] for row in rows])), None)
    given = [chosen_column(name, label_column, header or [""] * width)] if label_column else []
    part = None if part in given else part
    writer = writer_column(header)
    labelled = given or any(map(LABEL_NAME.fullmatch, header))  # or else the writers may be the classes
    aside = {part, writer if labelled and writer not in given else None}
    label, pixels = _columns(name, header, [column for column in filled if column not in aside], values, given)

    place = f"the label in column {label[0] + 1}" if label else "no label"
    place = f"one-hot labels in columns {label[0] + 1} to {label[-1] + 1}" if len(label) > 1 else place
    place += "" if part is None else f" and the split in column {part + 1}"
    notes = [
        f"Rows start on line {first_line}, split by {SEPARATORS[separator]}, with {place}; --label-column overrides."
    ]
    if ignored := sorted({*filled} - {*label, *pixels} - {part, writer}):
        notes.append(
            f"Left out, as neither label nor pixel: column {', '.join(str(column + 1) for column in ignored)}."
        )
    form = _label_form([row[label[0]] for row in rows]) if label else "number"
    return CsvLayout(
        separator, first_line, width, label, part, writer, np.array(pixels), values[:, pixels], form, notes
    )


def _header(above: list[list[str]], width: int) -> list[str]:
    """The columns' names, in small letters and digits: the most varied of the full rows above the data."""
    full = [row for row in above if sum(map(bool, row)) > width / 2 and not _is_renamed_row(row)]
    names = max(full, key=lambda row: len(set(row)), default=[])
    names = [plain_name(name) for name in names]
    return ["", *names] if len(names) == width - 1 else names  # R leaves the index's name out


def _label_form(labels: list[str]) -> str:
    """What nearly all labels are, so that the rest can be reported."""
    odd = [label for label in labels if not math.isfinite(to_number(label))]
    if len(odd) <= len(labels) * (0.1 if all(len(label) == 1 for label in odd) else 0.34):
        return "number"
    return "character" if sum(len(label) != 1 for label in labels) <= len(labels) * 0.1 else "name"


def _columns(
    name: object, header: list[str], filled: list[int], values: np.ndarray, given: list[int]
) -> tuple[list[int], list[int]]:
    """The label's columns and the pixels' columns. `values` is the sample, with NaN for what is not a number."""
    named = [column for column in filled if column in given or (header and LABEL_NAME.fullmatch(header[column]))]
    others = [c for c in filled if c not in named and not (header and INDEX_NAME.fullmatch(header[c]))]
    texts = [column for column in others if np.isfinite(values[:, column]).mean() < 0.5]
    pixels = [c for c in numbered_columns(header) if c not in given] or [c for c in others if c not in texts]
    label = given or sorted(named, key=lambda column: header[column] != "label")[:1] or sorted({*others} - {*pixels})
    for count in range(2, len(pixels) // 2) if not label else ():
        for ones, rest in ((pixels[-count:], pixels[:-count]), (pixels[:count], pixels[count:])):
            if flat_shape(len(rest)) and len(values) > 1 and is_one_hot(values[:, ones]):
                return ones, rest
    spare = next((count for count in range(3) if flat_shape(len(pixels) - count)), None)
    if spare == 2 - bool(label) and len(np.unique(values[:, pixels[0]])) == len(values):
        pixels = pixels[1:]  # an index: no two rows have the same
    if not label and flat_shape(len(pixels) - 1):
        label = [pixels.pop(_label_end(values[:, pixels]))]
    titles = {re.sub(r"\d+", "", header[column]) for column in pixels} if header else set()
    if max(2, len(pixels) / 2) < len(titles) < 64 or (
        len(pixels) < 16 and np.ptp(np.nan_to_num(values[:, pixels]) % 1) > 0
    ):
        raise DataError(f"{name} has {len(pixels)} measurements a row, and no pixels. {MEASUREMENTS}")
    if not flat_shape(len(pixels)):
        raise DataError(
            f"{name} has {len(filled):,} columns, which is not a label and the pixels of a square image (785 for "
            f"28×28); mend its columns, or save other shapes as .npz{f'. {MEASUREMENTS}' * (len(pixels) < 200)}"
        )
    if len(label) > 1 and not is_one_hot(values[:, label]):
        columns = " or ".join(str(column + 1) for column in label)
        raise DataError(f"{name} may have its labels in column {columns}; say which with --label-column")
    return label, pixels


def numbered_columns(header: list[str]) -> list[int]:
    """The columns with names like pixel7 or 3x12, in the order of those numbers, if they make up a square."""
    patterns = [re.sub(r"\d+", "#", name) for name in header]
    common, count = Counter(patterns).most_common(1)[0] if header else ("", 0)
    if "#" not in common or not flat_shape(count) or count < len(header) / 2:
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
    """0 or -1: the end column that holds whole numbers, and is more like labels than the pixels beside it."""

    def unlikeness(columns: np.ndarray) -> tuple[bool, float]:
        end, beside = columns[:, 0], columns[:, 1:3]
        labels, counts = np.unique(end, return_counts=True)
        counted = len(labels) > 0.7 * (np.ptp(end) + 1) and counts.max() < 0.9 * len(
            end
        )  # as classes are, with few gaps
        return bool((end == np.rint(end)).mean() > 0.9), counted + abs(end.mean() - beside.mean()) / (beside.std() + 1)

    values = np.nan_to_num(values)
    return 0 if unlikeness(values) >= unlikeness(values[:, ::-1]) else -1

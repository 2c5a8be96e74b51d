"""CSV files with one image on each row, as programs write them and as spreadsheets save them."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator

import numpy as np

from tensorlite.datasets.cache import Journal
from tensorlite.datasets.dataset import Chunks
from tensorlite.datasets.discovery.naming import part_of
from tensorlite.datasets.files import File, NumberedLine
from tensorlite.datasets.formats.csv_layout import (
    CsvLayout,
    is_one_hot,
    separator_of,
    split,
    survey,
    to_number,
)
from tensorlite.datasets.formats.pixel_ranges import (
    BYTES,
    SLACK,
    Levels,
    Unflattener,
    describe,
    find_levels,
    given_levels,
    to_bytes,
)
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError

MOST_LABEL_CHARACTERS = 100
TOP_LINES, SAMPLE_LINES = 50, 100
BATCH_CHARACTERS = 1 << 20
PACKED = re.compile(r"[\[\s]*(?:[-+.\deE]++[\[\],\s]++){15,}+[-+.\deE]*[\]\s]*")  # a cell that holds many numbers
NUMBER = re.compile(r"[^\[\],\s]+")


def read_table(file: File, journal: Journal, options: ReadOptions) -> Chunks:
    top, sample, journal.total = _skim(file)
    layout = survey(file, top, sample, options.label_column)
    levels, unflatten = _levels(file, layout, options), Unflattener()
    journal.notes += layout.notes + describe(levels)
    for lines in _batches(file, layout):
        if layout.part is not None:
            journal.facts["part"] += [part_of(_cell(line, layout.part, layout)) or "" for _, line in lines]
        if layout.writer is not None:
            journal.facts["writer"] += [_cell(line, layout.writer, layout) for _, line in lines]
        yield unflatten(to_bytes(_pixels(file, lines, layout, levels), levels)), _labels(file, lines, layout)


def _lines(file: File) -> Iterator[NumberedLine]:
    """The lines that are not blank. Pixels that share one cell are spread over a column each."""
    top = [line for _, line in itertools.islice(file.lines(), TOP_LINES)]
    separator = separator_of(top[-3:])
    rows = ((separator, split(line, separator)) for line in top[-3:] if separator and separator != " ")
    cells = ((each, at, cell) for each, row in rows if 1 < len(row) < 15 for at, cell in enumerate(row))
    packed = next((found for found in cells if PACKED.fullmatch(found[2])), None)
    if not packed:
        yield from file.lines()
        return
    separator, column, names = *packed[:2], [f"pixel{n}" for n in range(len(NUMBER.findall(packed[2])))]
    for number, line in file.lines():
        row = split(line, separator)
        if column < len(row):
            row[column : column + 1] = names if row[column][:1].isalpha() else NUMBER.findall(row[column])
        csv.writer(spread := io.StringIO(), delimiter=separator, lineterminator="\n").writerow(row)
        yield number, spread.getvalue()


def _skim(file: File) -> tuple[list[NumberedLine], list[NumberedLine], int]:
    """The first lines, an even sample of all, and their number. A file sorted by label looks different further down."""
    top, sample, stride, count = [], [], 1, 0
    for count, line in enumerate(_lines(file), 1):
        if count <= TOP_LINES:
            top.append(line)
        if count % stride == 0:
            sample.append(line)
            if len(sample) == 2 * SAMPLE_LINES:
                sample, stride = sample[1::2], 2 * stride
    return top, sample, count


def _batches(file: File, layout: CsvLayout) -> Iterator[list[NumberedLine]]:
    batch, size = [], 0
    for number, line in _lines(file):
        if number >= layout.first_line:
            batch.append((number, line))
            if (size := size + max(len(line), layout.width)) >= BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _levels(file: File, layout: CsvLayout, options: ReadOptions) -> Levels:
    """The range that most rows have, so that an odd cell can be reported. An unusual one is taken from all rows."""
    if given := given_levels(options):
        return given
    sample = np.nan_to_num(layout.sample)
    sample = sample[sample.any(axis=1)] if sample.any() else sample
    low, high = np.median(sample.min(axis=1)), np.median(sample.max(axis=1))
    if low >= -1 and high <= 1:
        return (0, 1) if low >= 0 else (-1, 1)
    if low >= 0 and 16 < high <= 255:
        return BYTES
    widest = (-1e30, 1e30)
    return find_levels(file, (_pixels(file, lines, layout, widest) for lines in _batches(file, layout)), options)


def _pixels(file: File, lines: list[NumberedLine], layout: CsvLayout, levels: Levels) -> np.ndarray:
    """(lines, pixels). NumPy reads a batch that is plain, and the csv module each row that is in doubt."""
    separator, texts = layout.separator, [line for _, line in lines]
    whole = levels == BYTES and not (layout.sample % 1).any() and not any("." in text for text in texts)
    try:
        with warnings.catch_warnings(action="error"):
            pixels = np.loadtxt(
                texts if separator == "," else [text.replace(",", ".") for text in texts],
                np.uint8 if whole else np.float32,
                comments=None,
                delimiter=None if separator == " " else separator,
                usecols=layout.pixels.tolist(),
                quotechar='"',
                ndmin=2,
            ).reshape(len(lines), len(layout.pixels))
    except (ValueError, Warning):
        pixels = np.full((len(lines), len(layout.pixels)), np.nan, np.float32)
    brightest = pixels.max(axis=1)
    sound = (pixels.min(axis=1) >= levels[0]) & (brightest <= levels[1]) & ((brightest > 1) | (levels != BYTES))
    filled = (text.rstrip(separator + " \n") for text in texts)
    sound &= [(len(text.split()) - 1 if separator == " " else text.count(separator)) < layout.width for text in filled]
    for row in np.flatnonzero(~sound):
        pixels[row] = _careful_row(file, *lines[row], layout, levels)
    return pixels


def _careful_row(file: File, number: int, line: str, layout: CsvLayout, levels: Levels) -> np.ndarray:
    cells = split(line, layout.separator)
    if not layout.pixels.max() < len(cells) <= layout.width:
        column = min(len(cells), layout.width) + 1
        raise DataError(
            f"{file}, line {number}, column {column}: the row has {len(cells)} cells where the others have "
            f"{layout.width}; mend or delete it"
        )
    pixels = np.array([to_number(cell) for cell in cells])[layout.pixels]
    wrong = ~((pixels >= levels[0] - SLACK) & (pixels <= levels[1] + SLACK))
    if levels == BYTES and pixels.max() <= 1:  # a row from 0 to 1 among rows from 0 to 255 would come out black
        wrong |= pixels != np.rint(pixels)
    if wrong.any():
        column = layout.pixels[wrong.argmax()]
        wanted = f"a pixel from {levels[0]:g} to {levels[1]:g}" if levels[1] < 1e30 else "a pixel"
        raise _bad_cell(file, number, column, cells[column], wanted)
    return pixels


def _labels(file: File, lines: list[NumberedLine], layout: CsvLayout) -> np.ndarray:
    labels: list[int | str] = []
    for number, line in lines if layout.label else ():
        column = layout.label[0]
        if len(layout.label) > 1:
            cells = split(line, layout.separator) + [""] * layout.width
            if not is_one_hot(values := np.array([[to_number(cells[each]) for each in layout.label]])):
                raise _bad_cell(file, number, column, " ".join(cells[each] for each in layout.label), "a one-hot label")
            labels.append(int(values.argmax()))
            continue
        label = _cell(line, column, layout)
        if layout.label_form == "number":
            if not (value := to_number(label)).is_integer() or not -1 <= value < 2**31:
                raise _bad_cell(file, number, column, label, "a label (a whole number, 0 or more)")
            labels.append(int(value))
            continue
        if "\ufffd" in label:
            raise DataError(f"{file}, line {number}, column {column + 1}: unknown characters; save it as CSV UTF-8")
        if not 0 < len(label) <= (1 if layout.label_form == "character" else MOST_LABEL_CHARACTERS):
            raise _bad_cell(file, number, column, label, f"a label (a {layout.label_form})")
        labels.append(label)
    return np.array(labels, None if labels else np.int64)


def _cell(line: str, column: int, layout: CsvLayout) -> str:
    """One cell, found without splitting the whole line wherever that is safe."""
    separator = layout.separator
    if separator == " " or '"' in (line.partition(separator)[0] if column == 0 else line):
        cells = split(line, separator)
    elif column and line.count(separator) == column:
        return line.rpartition(separator)[2].strip()
    else:
        cells = line.split(separator, column + 1)
    return cells[column].strip() if column < len(cells) else ""


def _bad_cell(file: File, line: int, column: int, cell: str, wanted: str) -> DataError:
    found = repr(cell[:40]) if cell else "an empty cell"
    return DataError(f"{file}, line {line}, column {column + 1}: {found} is not {wanted}; mend or delete the row")

"""CSV files with one image on each row, as programs write them and as spreadsheets save them."""

import io
import json
import math
from collections.abc import Iterator

import numpy as np

from tensorlite.datasets.arrays import to_bytes
from tensorlite.datasets.cache import Journal
from tensorlite.datasets.dataset import MOST_IMAGES, Chunks
from tensorlite.datasets.files import File
from tensorlite.datasets.layout import Layout, Line, split, survey, to_number
from tensorlite.errors import DataError

MOST_LINE_CHARACTERS, MOST_LABEL_CHARACTERS = 2_000_000, 100
TOP_LINES, SAMPLE_LINES = 50, 100
BATCH_CHARACTERS = 1 << 18  # small enough for its floats to stay in the processor's cache
KERNEL_CELLS = 2_000_000  # from here on, the kernel repays the wait for Numba
BLANK = ' \t\n,;|"`\x1a\xa0'


def read_table(file: File, journal: Journal) -> Chunks:
    top, sample, journal.total = _skim(file)
    layout = survey(file, top, sample)
    journal.notes += layout.notes
    quickly, side = journal.total * layout.width >= KERNEL_CELLS, math.isqrt(len(layout.pixels))
    for lines in _batches(file, layout):
        pixels = _pixels(file, lines, layout, quickly)
        yield to_bytes(pixels, layout.gain).reshape(-1, 1, side, side), _labels(file, lines, layout)


def _lines(file: File) -> Iterator[Line]:
    """The lines that are not blank, each ending in a newline."""
    with file.open() as stream, io.TextIOWrapper(stream, json.detect_encoding(file.head()), "replace") as text:
        for number, line in enumerate(iter(lambda: text.readline(MOST_LINE_CHARACTERS), ""), 1):
            if len(line) >= MOST_LINE_CHARACTERS or number > MOST_IMAGES:
                raise DataError(
                    f"{file}, line {number}: past the limit of {MOST_LINE_CHARACTERS:,} characters a line or "
                    f"{MOST_IMAGES:,} lines; save so much as .npz"
                )
            if line.lstrip(BLANK):
                yield number, line if line.endswith("\n") else line + "\n"


def _skim(file: File) -> tuple[list[Line], list[Line], int]:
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


def _batches(file: File, layout: Layout) -> Iterator[list[Line]]:
    batch, size = [], 0
    for number, line in _lines(file):
        if number >= layout.first_line:
            batch.append((number, line))
            if (size := size + max(len(line), layout.width)) >= BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _pixels(file: File, lines: list[Line], layout: Layout, quickly: bool) -> np.ndarray:
    """float32 (lines, pixels). The kernel reads what it can, and Python each row that it leaves in doubt."""
    values, widths = np.full((len(lines), layout.width), np.nan, np.float32), np.zeros(len(lines), np.int64)
    if quickly:
        from tensorlite.cpu.tuned.cells import MOST_POWER, read_cells

        text = np.frombuffer("".join([line for _, line in lines]).encode(), np.uint8)
        read_cells(
            text, values, widths, len(lines), layout.width, ord(layout.separator), 10.0 ** np.arange(MOST_POWER + 1)
        )
    in_order = (np.diff(layout.pixels) == 1).all()
    pixels = values[:, layout.pixels[0] : layout.pixels[-1] + 1] if in_order else values[:, layout.pixels]
    brightest = pixels.max(axis=1)
    sound = (brightest <= 255 // layout.gain) & (widths <= layout.width) & ((brightest > 1) | (layout.gain == 255))
    for row in np.flatnonzero(~sound):
        pixels[row] = _careful_row(file, *lines[row], layout)
    return pixels


def _careful_row(file: File, number: int, line: str, layout: Layout) -> np.ndarray:
    cells, needed, most = split(line, layout.separator), layout.pixels.max() + 1, 255 // layout.gain
    if not needed <= len(cells) <= layout.width:
        column = min(len(cells), layout.width) + 1
        raise DataError(
            f"{file}, line {number}, column {column}: the row has {len(cells)} cells where the others have "
            f"{layout.width}; mend or delete it"
        )
    pixels = np.array([to_number(cell) for cell in cells])[layout.pixels]
    wrong = ~((pixels >= 0) & (pixels <= most + 1e-6))
    if most == 255 and pixels.max() <= 1:  # a row from 0 to 1 among rows from 0 to 255 would come out black
        wrong |= pixels != np.rint(pixels)
    if wrong.any():
        column = layout.pixels[wrong.argmax()]
        raise _bad_cell(file, number, column, cells[column], f"a pixel from 0 to {most}")
    return pixels


def _labels(file: File, lines: list[Line], layout: Layout) -> np.ndarray:
    labels: list[int | str] = []
    for number, line in lines:
        label = _label_cell(line, layout)
        if layout.label_form == "number":
            if not (value := to_number(label)).is_integer() or not 0 <= value < 2**31:
                raise _bad_cell(file, number, layout.label, label, "a label (a whole number, 0 or more)")
            labels.append(int(value))
            continue
        if "\ufffd" in label:
            raise DataError(
                f"{file}, line {number}, column {layout.label + 1}: unknown characters; save it as CSV UTF-8"
            )
        if not 0 < len(label) <= (1 if layout.label_form == "character" else MOST_LABEL_CHARACTERS):
            raise _bad_cell(file, number, layout.label, label, f"a label (a {layout.label_form})")
        labels.append(label)
    return np.array(labels)


def _label_cell(line: str, layout: Layout) -> str:
    """The label's cell, found without splitting the whole line wherever that is safe."""
    if layout.label == 0 and '"' not in (cell := line.partition(layout.separator)[0]):
        return cell.strip()
    if '"' not in line and line.count(layout.separator) == layout.label:
        return line.rpartition(layout.separator)[2].strip()
    cells = split(line, layout.separator) if '"' in line else line.split(layout.separator, layout.label + 1)
    return cells[layout.label].strip() if layout.label < len(cells) else ""


def _bad_cell(file: File, line: int, column: int, cell: str, wanted: str) -> DataError:
    found = repr(cell[:40]) if cell else "an empty cell"
    return DataError(f"{file}, line {line}, column {column + 1}: {found} is not {wanted}; mend or delete the row")

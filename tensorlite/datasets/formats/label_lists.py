"""Labels in a text file of their own: one for each row of another file, or beside the names of pictures."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlite.datasets.classes import check_spelling, gaps_among
from tensorlite.datasets.discovery.naming import describe, part_of
from tensorlite.datasets.files import File, blaming
from tensorlite.datasets.formats.csv_layout import (
    INDEX_NAME,
    LABEL_NAME,
    are_parts,
    chosen_column,
    plain_name,
    separator_of,
    split,
    to_number,
    writer_column,
)
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError

Columns = list[tuple[str, ...]]
MOST_CELLS, SAMPLE_ROWS = 200, 50
NO_VALUE = re.compile(r"nan?|n/a|null|#.+", re.IGNORECASE)


class Entry(NamedTuple):
    label: str
    part: str | None
    writer: str = ""


def rows_of(file: File, most: int | None = None) -> list[list[str]]:
    """Its cells, under the separator that most lines have. Spaces separate only where all lines have as many."""
    lines = [line.strip(" \n") for _, line in itertools.islice(file.lines(), most)]
    if file.kind == "JSON":
        with blaming(file):
            records = [json.loads(line) for line in lines]
        titles = [*dict.fromkeys(title for record in records for title in record)]
        return [
            titles,
            *([str(x) if (x := record.get(title)) is not None else "" for title in titles] for record in records),
        ]
    top = lines[:SAMPLE_ROWS]
    separator = separator_of(top) or "	"
    if separator == " " and len({len(line.split()) for line in top}) > 1:
        separator = "	"
    rows = [split(line, separator) for line in lines]
    titled = sum(len(row) > 1 for row in rows) > len(rows) / 2
    return list(itertools.dropwhile(lambda row: len(row) < 2, rows)) if titled else rows


def as_labels(name: object, cells: Sequence[str]) -> np.ndarray:
    """Whole numbers if all are, or else text. A rare word among numbers is a gap, not a class."""
    values = np.array([to_number(cell) for cell in cells])
    whole = (np.abs(values) < 2**31) & (values == np.rint(values))
    if whole.all():
        return values.astype(np.int64)
    odd = cells[whole.argmin()]
    if whole.mean() > 0.9 and (NO_VALUE.fullmatch(odd) or (~whole).sum() <= max(1, len(cells) / 100)):
        raise DataError(f"{name}: the label {odd!r} of image {whole.argmin() + 1:,} is not a whole number; mend it")
    return np.array(cells)


def read_labels(file: File, count: int | None, options: ReadOptions) -> np.ndarray:
    """The labels of `count` images that lie in another file."""
    rows = rows_of(file)
    if len(rows) == 1:
        rows = [[cell] for cell in rows[0]]
    named = any(LABEL_NAME.fullmatch(plain_name(cell)) for cell in rows[0])
    header = rows.pop(0) if len(rows) != count and (named or len(rows) - 1 == count) else []
    if len(rows) < 2:
        raise DataError(f"{file} holds too few labels; give one for each image")
    columns = _columns(rows)
    labels = _labels(file, header, columns, list(range(len(columns))), options)
    if "" in labels:
        raise DataError(f"{file} has no label for image {labels.index('') + 1:,}; add it")
    return as_labels(file, labels)


def _columns(rows: list[list[str]]) -> Columns:
    return list(itertools.zip_longest(*rows, fillvalue=""))


def _labels(file: File, header: list[str], columns: Columns, free: list[int], options: ReadOptions) -> Sequence[str]:
    """The one of the `free` columns that holds the labels, or the labels that they spell as one-hot rows."""
    names = [plain_name(name) for name in header] + [""] * (len(columns) - len(header))
    if options.label_column:
        return columns[chosen_column(file, options.label_column, names)]
    if named := [at for at in free if LABEL_NAME.fullmatch(names[at])]:
        return columns[min(named, key=lambda at: ("label" not in names[at], len(names[at])))]
    free = [at for at in free if any(columns[at]) and not (names[at] and INDEX_NAME.fullmatch(names[at]))]
    repeating = [at for at in free if len(set(columns[at])) < len(columns[at])] or free
    values = np.array([[to_number(cell) for cell in columns[at]] for at in repeating]).T
    if len(repeating) > 1 and np.isin(values, (0, 1)).all() and (single := values.sum(axis=1) == 1).mean() > 0.8:
        titled = len(header) == len(columns) and len({re.sub(r"\d+$", "", header[at]) for at in repeating}) > 1
        classes = [header[at] if titled else str(place) for place, at in enumerate(repeating)]
        return [classes[at] * bool(marked) for at, marked in zip(values.argmax(axis=1), single, strict=True)]
    varying = [at for at in repeating if len(set(columns[at])) > 1] or repeating[:1]
    texts = [at for at in varying if np.isnan(to_number(columns[at][0]))]
    if len(varying) > 1 and (header or len(texts) != 1):
        choices = " or ".join(header[at] if at < len(header) else str(at + 1) for at in varying)
        raise DataError(f"{file} may have its labels in column {choices}; say which with --label-column")
    return columns[(texts or varying)[0]] if varying else [""] * len(columns[0])


class Catalogue:
    """Finds the picture that a list means by a path, by the end of one or by a bare name, with or without a suffix."""

    def __init__(self, pictures: list[File]) -> None:
        self.by_name: dict[str, list[File]] = defaultdict(list)
        for picture in pictures:
            for name in {picture.relative.name.lower(), picture.relative.stem.lower()}:
                self.by_name[name].append(picture)
        self.by_path = {str(picture.relative): picture for picture in pictures}

    def find(self, cell: str, listing: File, part: str | None) -> File | None:
        """Of namesakes, the one whose folders agree best with the cell's, and then with the list's own split."""
        path = cell.replace("\\", "/")
        if exact := self.by_path.get(str(listing.relative.parent / path)):
            return exact
        *folders, name = path.lower().split("/")

        def likeness(picture: File) -> tuple[int, bool]:
            above = picture.relative.parts[-2::-1]
            shared = itertools.takewhile(
                lambda pair: pair[0].lower() == pair[1], zip(above, folders[::-1], strict=False)
            )
            return len(list(shared)), part_of(picture.relative.parent) == part

        namesakes = self.by_name.get(name, [])
        ranked = sorted(namesakes, key=likeness, reverse=True)[:2] if len(namesakes) > 1 else namesakes
        return ranked[0] if len(ranked) == 1 or (ranked and likeness(ranked[0]) > likeness(ranked[1])) else None

    def column_in(self, file: File) -> int | None:
        """The column that names pictures, if the file is a list of them."""
        rows = rows_of(file, SAMPLE_ROWS)
        if not rows or not 1 < max(map(len, rows)) <= MOST_CELLS:
            return None
        names = [{re.split(r"[/\\]", cell.lower())[-1] for cell in column} for column in _columns(rows)]
        found = [len(column & self.by_name.keys()) for column in names]
        return found.index(max(found)) if max(found) >= max(2, len(rows) / 2) else None

    def read(self, file: File, options: ReadOptions, notes: list[str]) -> dict[File, Entry]:
        """The label and the split that a list gives to each of its pictures."""
        key, rows, part = self.column_in(file) or 0, rows_of(file), describe(file.relative).part
        first = (rows[0] + [""] * key)[key]
        header = [] if "." in first or self.find(first, file, part) else rows.pop(0)
        columns = _columns(rows)
        sides = next((at for at, column in enumerate(columns) if at != key and are_parts(column)), None)
        labels = _labels(file, header, columns, [at for at in range(len(columns)) if at not in (key, sides)], options)
        check_spelling(labels, file)
        gaps = gaps_among(set(labels))
        entries: dict[File, Entry] = {}
        missing, who = [], writer_column(header[: len(columns)])
        for row, (cell, label) in enumerate(zip(columns[key], labels, strict=True)):
            side = part if sides is None else part_of(columns[sides][row])
            entry = Entry(label, side, "" if who is None else columns[who][row])
            if not (picture := self.find(cell, file, entry.part)):
                missing.append(cell)
            elif label and label not in gaps and entries.setdefault(picture, entry).label != label:
                raise DataError(f"{file} gives {cell} the labels {entries[picture].label} and {label}; keep one")
        if missing:
            notes.append(f"Warning: {len(missing):,} pictures in {file} were not found, such as {missing[0]!r}.")
        return entries

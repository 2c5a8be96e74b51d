import gzip
import re

import numpy as np
import pytest

from tensorlite import datasets
from tensorlite.errors import DataError
from tests.datasets import forms
from tests.datasets.forms import csv_text

IMAGES, LABELS = forms.sample(30, side=12)
ROWS = forms.rows_of(IMAGES, LABELS)
HEADER = ["label", *(f"pixel{n}" for n in range(144))]
FRACTIONS = [[row[0], *(f"{int(cell) / 255:.4f}" for cell in row[1:])] for row in ROWS]
COMMAS = [[cell.replace(".", ",") for cell in row] for row in FRACTIONS]


def quoted(rows):
    return [[f'"{cell}"' for cell in row] for row in rows]


SPELLINGS = {
    "plain": csv_text(ROWS),
    "header": csv_text([HEADER, *ROWS]),
    "capitals": csv_text([[name.upper() + " " for name in HEADER], *ROWS]),
    "semicolons and decimal commas": csv_text([HEADER, *COMMAS], ";", "\r\n"),
    "quoted decimal commas": csv_text(quoted(COMMAS)),
    "tabs": csv_text(FRACTIONS, "\t"),
    "spaces": csv_text(ROWS, ", "),
    "old line ends": csv_text(ROWS, ",", "\r").rstrip(),
    "byte order mark": csv_text(ROWS).encode("utf-8-sig"),
    "utf-16": csv_text([HEADER, *ROWS], "\t", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(csv_text(ROWS).encode()),
    "title": ("sep=;\nCafé letters, 2024;;;\n\n" + csv_text([HEADER, *ROWS], ";")).encode("cp1252"),
    "empty rows": csv_text([*ROWS[:3], [""] * 145, [" "], *ROWS[3:], [""]]),
    "empty columns": csv_text([["", *row, ""] for row in ROWS]),
    "label last": csv_text([[*row[1:], row[0]] for row in ROWS]),
    "letters first": csv_text([[chr(97 + int(row[0])), *row[1:]] for row in ROWS]),
    "quoted capitals last": csv_text(quoted([[*row[1:], chr(65 + int(row[0]))] for row in ROWS])),
    "labels from 1": csv_text([[str(int(row[0]) + 1), *row[1:]] for row in ROWS]),
    "index": csv_text([[str(n), *row] for n, row in enumerate(ROWS)]),
    "pandas": csv_text([["", *map(str, range(145))], *([str(n), *row] for n, row in enumerate(ROWS))]),
    "R": csv_text([quoted([HEADER])[0], *([f'"{n}"', *row] for n, row in enumerate(ROWS))]),
    "a renamed row as header": csv_text([["0", *(f"0.{n}" for n in range(1, 145))], *ROWS]),
    "columns reversed": csv_text([row[::-1] for row in [HEADER, *ROWS]]),
    "a column of notes": csv_text([["file", *HEADER], *(['"scan, 1.png"', *row] for row in ROWS)]),
    "numpy.savetxt": csv_text([[f"{float(cell):.18e}" for cell in row] for row in FRACTIONS]),
}


@pytest.fixture
def read(tmp_path):
    def load(content):
        (tmp_path / "test.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return datasets.load(tmp_path / "test.csv", training=False)

    return load


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_images(read, spelling):
    assert forms.holds(read(SPELLINGS[spelling]).test, IMAGES, LABELS)


@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "inf", "-1", "256", "1 2", "1.2.3", "1e+", "1_0", "1e+999", "12px"])
def test_a_bad_cell_is_reported_with_file_line_and_column(read, cell):
    rows = [list(row) for row in ROWS]
    rows[7][20] = cell
    with pytest.raises(DataError, match=r"test\.csv, line 10, column 21: "):
        read(csv_text([HEADER, [""], *rows]))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROWS[0][:-1], "column 145: the row has 144 cells"),
        ([*ROWS[0], "0"], "column 146: the row has 146 cells"),
        (["Total", *ROWS[0][1:]], "column 1: 'Total' is not a label"),
        (["2.5", *ROWS[0][1:]], "column 1: '2.5' is not a label"),
        (FRACTIONS[0], "column 15: "),
    ],
)
@pytest.mark.parametrize("at", [0, 30])
def test_an_odd_row_is_reported_wherever_it_stands(read, row, cause, at):
    with pytest.raises(DataError, match=re.escape(f"line {at + 1}, {cause}")):
        read(csv_text([*ROWS[:at], row, *ROWS[at:]]))


def test_a_last_label_is_found_though_the_file_starts_with_a_long_run_of_zeros(read):
    images, _ = forms.sample(600, side=4)
    labels = np.arange(600) // 300
    assert forms.holds(
        read(csv_text([[*row[1:], row[0]] for row in forms.rows_of(images, labels)])).test, images, labels
    )


def test_names_are_classes_whatever_their_case(read):
    dataset = read(csv_text([[["Cat", "cat ", "Égret"][n % 3], *row[1:]] for n, row in enumerate(ROWS)]))
    assert dataset.classes == ("cat", "Égret") and dataset.test.labels[:3].tolist() == [0, 0, 1]


def test_a_table_that_is_no_square_image_is_refused(read):
    with pytest.raises(DataError, match="140 columns"):
        read(csv_text([row[:140] for row in ROWS]))


def test_an_unlabelled_test_file_is_left_out(tmp_path):
    (tmp_path / "train.csv").write_text(csv_text([HEADER, *ROWS]))
    (tmp_path / "test.csv").write_text(csv_text([row[1:] for row in [HEADER, *ROWS]]))
    dataset = datasets.load(tmp_path)
    assert len(dataset.train) + len(dataset.test) == 30 and "has no labels" in " ".join(dataset.assumptions)


def test_numpy_and_the_csv_module_agree_on_mangled_files(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise ValueError

    def outcome(loadtxt):
        with monkeypatch.context() as patch:
            patch.setattr(np, "loadtxt", loadtxt)
            try:
                return datasets.load(tmp_path / "rows.csv").fingerprint
            except DataError as error:
                return str(error)

    rng, rows = np.random.default_rng(0), forms.rows_of(*forms.sample(12, 3, side=4))
    for _ in range(150):
        text = list(csv_text(rows, rng.choice([",", ";"])))
        for at in rng.integers(len(text), size=2):
            text[at] += "".join(rng.choice(list('0.,;"eE+- \t\n\0é'), rng.integers(1, 3)))
        (tmp_path / "rows.csv").write_text("".join(text), "utf-8")
        assert outcome(np.loadtxt) == outcome(refuse), "".join(text)


@pytest.mark.parametrize("spelling", ["plain", "semicolons and decimal commas", "empty columns", "R", "numpy.savetxt"])
def test_usual_spellings_are_read_by_numpy_and_not_cell_by_cell(read, spelling, monkeypatch):
    monkeypatch.delattr("tensorlite.datasets.formats.csv_rows._careful_row")
    assert forms.holds(read(SPELLINGS[spelling]).test, IMAGES, LABELS)

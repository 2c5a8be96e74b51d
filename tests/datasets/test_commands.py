import json
import re

import numpy as np
import pytest
from PIL import Image

from tensorlite import cli
from tests.datasets import forms


@pytest.fixture
def run(capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main(["data", *map(str, arguments)])
        return stop.value.code or 0, *capsys.readouterr()

    return command


@pytest.fixture
def table(tmp_path):
    images, labels = forms.sample(28, 2, side=8)
    (tmp_path / "[b]rows.csv").write_text(forms.csv_text(forms.rows_of(images, np.array(["[/bold]", "dog"])[labels])))
    return tmp_path / "[b]rows.csv"


def test_info_gives_counts_classes_shape_and_assumptions(run, table):
    facts = json.loads(run("info", table, "--json")[1])
    assert (facts["train"], facts["test"], facts["classes"], facts["shape"]) == (26, 2, ["[/bold]", "dog"], [1, 8, 8])
    code, out, _ = run("info", table)
    assert code == 0 and re.search(r"\[/bold\]: 1\d \+ \d", out) and "no test split" in out


def test_show_draws_in_the_terminal_or_writes_a_png(run, table, tmp_path):
    out = run("show", table, "--count", 2)[1]
    assert "[/bold]" in out and "dog" in out and "*" in out
    assert run("show", table, "--to", tmp_path / "sheet.png")[0] == 0
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert sheet.format == "PNG" and sheet.width > sheet.height > 100


def test_bad_input_is_a_sentence_and_exit_code_two(run, table, tmp_path):
    for arguments in (
        ["info", tmp_path / "none"],
        ["show", table, "--to", tmp_path / "no" / "a.png"],
        ["download", "x"],
    ):
        code, out, error = run(*arguments)
        assert (code, out) == (2, "") and error and "Traceback" not in error


def test_info_takes_the_flags_that_train_reads_data_with(run, table):
    facts = json.loads(run("info", table, "--image-size", 12, "--pixel-range", "0,510", "--json")[1])
    assert facts["shape"] == facts["preparation"]["shape"] == [1, 12, 12]
    assert "from 0 to 510" in " ".join(facts["assumptions"])

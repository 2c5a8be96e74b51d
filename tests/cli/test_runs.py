import csv
import io
import json
import re
import shlex
import sys
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from tensorlite.cli import main
from tensorlite.store.metrics import Metrics
from tensorlite.store.state import State, load_state
from tensorlite.training.config import Config

NAME = '=1+1 [red]</td><script>$x$ "\x1b[2J'
CLASSES = ("a", "<i>$b$", "c")
DOCS = Path(__file__).parents[2] / "docs"


def record(out, accuracies, status="finished", resume=None, **settings):
    """A made-up run: ten steps of 20 images, 10 ms and one second each, between evaluations."""
    with Metrics(out) as metrics:
        metrics.start(Config.of(**settings).as_json(), model="letters", dataset="made", classes=CLASSES, resume=resume)
        step = resume.position["step"] if resume else 0
        for accuracy in accuracies:
            for step in range(step + 1, step + 11):  # noqa: B020
                timing = {"batch_size": 20, "step_ms": 10, "elapsed_s": step, "epoch": 0}
                metrics.log("steps", [{"step": step, "loss": 1 / step, "accuracy": accuracy, "lr": 0.1, **timing}])
                if settings.get("genetic"):
                    tried = [{"candidate": i, "rate": 0.1 * i + 0.1, "fitness": i + 1, "won": i == 0} for i in (0, 1)]
                    metrics.log("candidates", [{"step": step, **candidate} for candidate in tried])
                    metrics.log("rejections", [{"step": step, "shard": 2}])
            scores = [("test", accuracy, 100), ("test-sample", 0.99, 10)]
            metrics.log("evaluations", [{"step": step, "split": s, "accuracy": a, "count": n} for s, a, n in scores])
            metrics.log_confusion(step, "test", np.array([[step, 0, 0], [3, 1, 0], [0, 1, 9]]), CLASSES)
            metrics.log_layers(step, {"_c1.weight": np.arange(3.0)}, {"_c1.weight": np.ones(3)})
        if accuracies:
            metrics.save(State({"c1.weight": np.ones((2, 1, 3, 3))}, image_shape=(1, 8, 8), position={"step": step}))
        metrics.finish(status)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("a folder?#")
    record(out, [0.5, 0.85, 0.8], adam=True, name=NAME, seed=5)
    record(out, [0.8, 0.9], genetic=True, steps=20, seed=5)
    record(out, [], "diverged", lr=1e9, seed=5)
    return out


@pytest.fixture
def cli(capsys, out):
    def run(*words, code=0, out=out):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, words), "--out", str(out)])
        printed = capsys.readouterr()
        assert ended.value.code == code, printed.err
        return printed.err if code else json.loads(printed.out) if "--json" in words else printed.out

    return run


def test_runs_gives_status_best_accuracy_time_and_speed(cli):
    keys = ("id", "status", "best_accuracy", "best_step", "step", "elapsed_s", "images_per_s")
    assert [[run[key] for key in keys] for run in cli("runs", "--json")] == [
        [1, "finished", 0.85, 20, 30, 30, 2000],
        [2, "finished", 0.9, 20, 20, 20, 2000],
        [3, "diverged", None, None, 0, None, None],
    ]


def test_the_table_shows_only_the_settings_that_differ(cli):
    first, second, third = cli("runs").splitlines()[2:5]
    assert first.split()[-1] == "adam"
    assert second.split()[-2:] == ["steps=20", "genetic"]
    assert "diverged" in third
    assert "seed" not in first + second + third


def test_a_name_stays_text_in_the_terminal_in_csv_and_in_json(cli):
    for words in (["runs"], ["runs", NAME], ["query", "select name from runs"]):
        assert NAME.replace("\x1b", "\\x1b") in cli(*words)
    assert next(csv.DictReader(io.StringIO(cli("runs", "--csv"))))["name"] == "'" + NAME
    assert cli("runs", "--json")[0]["name"] == NAME


def test_one_run_has_its_curve_falling_from_left_to_right(cli):
    lines = cli("runs", 1).partition("Training loss\n")[2].splitlines()[:8]
    assert [lines[0].split()[0], lines[-1].split()[0]] == ["1", "0.0333"]
    lengths = [len(line) for line in lines]
    assert lengths == sorted(lengths) and lengths[0] < 15 < 60 < lengths[-1]


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"adam": True, "lr": 0.003}, "--adam --alpha 0.003"),
        ({"adam": True, "lr": 0.01}, "--adam --alpha 0.01"),
        ({"optimizer": "adadelta", "lr": 0.01}, "--lr 0.01 --optimizer adadelta"),
        ({"optimizer": "adam:beta1=0.8", "threads": 3}, "--optimizer adam:beta1=0.8"),
        ({"steps": 9, "epochs": 3}, "--epochs 3 --steps 9"),
        ({"data": "my files", "transpose": False}, "--data 'my files' --no-transpose"),
    ],
)
def test_the_command_that_reproduces_a_run_has_just_the_flags_needed(cli, tmp_path, settings, flags):
    record(tmp_path, [], **settings)
    assert shlex.split(cli("runs", "--json", out=tmp_path)[0]["command"]) == shlex.split(f"tensorlite train {flags}")


def test_settings_changed_by_a_resume_are_told_and_reach_hello_dls_view(cli, tmp_path):
    record(tmp_path, [0.5])
    record(tmp_path, [0.6], resume=load_state(tmp_path / "1/last.safetensors"), momentum=0.5)
    assert "after step 10, changing --momentum from 0.9 to 0.5" in cli("runs", 1, out=tmp_path)
    rows = cli("query", "select momentum from training where batchno in (10, 11)", "--json", out=tmp_path)
    assert rows == [{"momentum": 0.9}, {"momentum": 0.5}]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select run_id, accuracy from best_runs", [[2, 0.9], [1, 0.85]]),
        ("select run_id, elapsed_s from time_to_accuracy where accuracy = 0.8 and split = 'test'", [[1, 20], [2, 10]]),
        ("select count, accuracy from class_accuracy where run_id = 1 order by 1", [[4, 0.25], [10, 0.9], [30, 1]]),
        ("select predicted, count, share from confused_pairs where run_id = 2", [["a", 3, 0.75], [CLASSES[1], 1, 0.1]]),
        ("select batchno, corperc, elapsed from validation where startID = 2", [[10, 80, 10], [20, 90, 20]]),
        ("select corperc, avgloss, batchsize from training where startID = 1 and batchno = 2", [[50, 0.5, 20]]),
        ("select 1 as a, 2 as a, x'00ff', 1e999", [[1, 2, "00ff", None]]),
        ("select value from runs, json_each(classes) where runs.id = 1 and key = 2", [["c"]]),
    ],
)
def test_queries_and_views_give_the_known_answer(cli, sql, expected):
    assert [list(row.values()) for row in cli("query", sql, "--json")] == expected


def test_every_query_in_the_docs_finds_something(cli):
    text = (DOCS / "metrics.md").read_text("utf-8") + (DOCS / "formats.md").read_text("utf-8")
    queries = re.findall(r"```sql\n(.*?)```", text, re.DOTALL)
    assert len(queries) >= 8
    for sql in queries:
        assert cli("query", sql, "--json"), sql


def test_the_docs_name_every_table_view_and_column_of_a_table(cli):
    text = (DOCS / "metrics.md").read_text("utf-8")
    for entry in cli("query", "--json"):
        names = [entry["name"], *(entry["columns"].split(", ") if entry["type"] == "table" else [])]
        assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    "sql",
    [
        "delete from steps",
        "with x as (select 1) update runs set name = 'x'",
        "drop table runs",
        "create temp table t (x)",
        "pragma journal_mode = delete",
        "attach '{file}' as other",
        "vacuum into '{file}'",
    ],
)
def test_a_query_that_writes_is_bad_input(cli, tmp_path, sql):
    assert "may only read" in cli("query", sql.format(file=tmp_path / "new"), code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sql", ["select acuracy from steps", "selec 1", "", "select 1; select 2"])
def test_a_mistake_shows_the_tables_and_columns(cli, sql):
    assert "evaluations(run_id, step, split, count, loss, accuracy)" in cli("query", sql, code=2)


def test_an_unknown_run_is_bad_input(cli):
    assert "no run '7'" in cli("runs", 7, code=2)


def test_a_folder_without_runs_is_empty_and_is_left_alone(cli, tmp_path):
    assert cli("runs", "--json", out=tmp_path / "none") == []
    assert cli("query", "select * from best_runs", "--json", out=tmp_path / "none") == []
    assert not list(tmp_path.iterdir())
    cli("report", "--to", tmp_path / "page.html", out=tmp_path / "none")
    assert "No runs yet" in (tmp_path / "page.html").read_text("utf-8")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_is_self_contained_and_keeps_names_as_text(cli, tmp_path):
    cli("report", "--to", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.links and all(link.startswith(("#", "data:image/png")) for link in page.links)
    assert not {"script", "i", "link"} & set(page.tags)
    assert {NAME, CLASSES[1], "_c1", "diverged", "Genetic candidates", "Rejected shards"} <= set(page.texts)
    assert page.tags.count("svg") == 1 + 2 * 2 + 2
    assert any("90.91% of 44 test images" in text and f"{CLASSES[1]}→a (3)" in text for text in page.texts)


def test_a_run_that_diverged_at_once_has_a_report(cli, tmp_path):
    cli("report", 3, "--to", tmp_path / "page.html")
    assert {"Run 3", "diverged"} <= set(Page(tmp_path / "page.html").texts)


def test_the_report_never_replaces_another_kind_of_file(cli, out):
    assert ".html" in cli("report", "--to", out / "metrics.sqlite3", code=2)


def test_a_report_without_its_extra_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorlite.report.html", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert 'pip install ".[plot]"' in cli("report", code=2)


def test_json_rows_are_printed_as_they_come(out, tmp_path, monkeypatch):
    sql = "with recursive n(i) as (select 1 union all select i + 1 from n limit 20000) select i, 1e999 as x from n"
    with (tmp_path / "rows.json").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        for statement in ("select 1 where 0", sql):  # the first loads the modules
            tracemalloc.start()
            with pytest.raises(SystemExit):
                main(["query", statement, "--json", "--out", str(out)])
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    printed = map(json.loads, (tmp_path / "rows.json").read_text().splitlines())
    assert list(printed) == [[], [{"i": i + 1, "x": None} for i in range(20000)]]
    assert peak < 3_000_000  # all rows at once take 10 MB

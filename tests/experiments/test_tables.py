import csv
import io
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tensorlite import experiments

NASTY = r"=1|2 <b>&_50% \input{x} $a$"


@pytest.fixture
def rates(record):
    for seed, final in enumerate([0.5, 0.6, 0.85]):
        record([0.9, final], lr=0.03, seed=seed, name=f"seed{seed}", threads=seed + 1)
    record([0.2, 0.7], lr=0.003)
    record([0.99], "diverged", lr=0.003, seed=1)
    record([0.9, 0.5], lr=0.03, seed=0)


def test_a_group_has_the_mean_and_sample_deviation_of_final_scores_not_of_peaks(rates, answer):
    fast, slow = answer("runs --group --json")
    assert (fast["settings"], fast["runs"], fast["left_out"]) == ({"lr": 0.03}, 3, {"repeated": 1})
    assert [fast["mean"], fast["std"]] == pytest.approx([0.65, np.std([0.5, 0.6, 0.85], ddof=1)])
    assert (slow["runs"], slow["mean"], slow["std"], slow["left_out"]) == (1, 0.7, None, {"diverged": 1})
    assert [fast, slow] == experiments.runs(group=True)
    assert answer("runs --group --metric loss --json")[0]["mean"] == pytest.approx(0.35)
    assert "65.00 ± 18.03" in answer("runs --group")
    row = next(csv.DictReader(io.StringIO(answer("runs --group --csv"))))
    assert [float(row[key]) for key in ("lr", "runs", "mean", "std")] == [0.03, 3, fast["mean"], fast["std"]]


def test_the_list_has_final_beside_best_and_keeps_the_first_columns_in_their_places(rates, answer):
    runs = answer("runs 1 5 --json")
    assert [(run["final_accuracy"], run["best_accuracy"]) for run in runs] == [(0.5, 0.9), (None, 0.99)]
    assert answer("runs --csv").startswith(
        "id,parent_id,name,status,message,started_at,ended_at,model,dataset,synthetic,seed,version,step,epoch,elapsed_s,"
        "images_per_s,best_accuracy,best_loss,best_split,best_step,settings,command,"
    )


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        ("--where lr=3e-3", [4, 5]),
        ("--where seed=1,2 --where status!=diverged", [2, 3]),
        ("--where 'accuracy>=70%'", [3, 4]),
        ("--where name=seed1 --where dropout=off", [2]),
        ("--sort -accuracy", [3, 4, 2, 1, 6, 5]),
        ("--sort lr,-seed", [5, 4, 3, 2, 1, 6]),
    ],
)
def test_filters_and_sorting(rates, answer, flags, ids):
    assert [run["id"] for run in answer(f"runs {flags} --json")] == ids


@pytest.mark.parametrize("flags", ["--where lr", "--where colour=red", "--where 'lr>big'", "--sort x", "--csv --latex"])
def test_a_filter_that_means_nothing_is_refused(rates, bench, flags):
    assert "Error" in bench.refusal(f"runs --group {flags}")


def test_a_run_with_another_past_is_not_merged(bench, answer):
    bench.train("--steps 4 --seed 1")
    bench.train("--steps 2 --seed 2 --lr 0.5")
    bench.resume("runs/2", "--steps 4 --lr 0.01")
    bench.train("--steps 2 --seed 3")
    bench.resume("runs/3", "--steps 4")
    groups = answer("runs --group --json")
    assert [(group["ids"], group["settings"]["history"]) for group in groups] == [
        ([1, 3], None),
        ([2], "lr 0.5 until step 2"),
    ]


def test_sql_has_stdev_and_median(answer):
    values = "with t(x) as (values (1), (2), (null), (4), (9)) "
    (row,) = answer("query --json", values + "select stdev(x) s, median(x) m, stdev(x) filter (where x = 1) n from t")
    assert row == {"s": pytest.approx(np.std([1, 2, 4, 9], ddof=1)), "m": 3, "n": None}
    rows = answer("query --json", values + "select median(x) over (rows 1 preceding) m from t")
    assert [row["m"] for row in rows] == [1, 1.5, 2, 4, 6.5]


def test_names_tags_and_notes_stay_text(record, answer):
    record([0.5], name=NASTY)
    answer("tag 1", NASTY)
    answer("note 1", NASTY)
    (row,) = csv.DictReader(io.StringIO(answer("runs --csv")))
    assert row["name"] == row["note"] == "'" + NASTY and row["tags"].startswith("[")
    escaped = r"=1\textbar{}2 \textless{}b\textgreater{}\&\_50\% \textbackslash{}input\{x\} \$a\$"
    assert [answer(f"runs {flag} --latex").count(escaped) for flag in ("", "--group")] == [3, 2]
    in_html = r"=1|2 &lt;b&gt;&amp;_50% \input{x} $a$"
    assert MarkdownIt().enable("table").render(answer("runs --markdown")).count(f">{in_html}</td>") == 3
    answer("report")
    assert Path("runs/report.html").read_text("utf-8").count(f">{in_html}</td>") == 3

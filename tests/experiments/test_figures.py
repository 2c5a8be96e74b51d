from pathlib import Path

import numpy as np
import pytest

from tensorlite import experiments

SCORES = np.array([[0.2, 0.5, 0.6], [0.3, 0.7, 0.9], [0.1, 0.3, 0.3]])


@pytest.fixture
def seeds(record):
    for seed, scores in enumerate(SCORES):
        record(scores.tolist(), seed=seed, batch_size=5)
    record([0.99], "diverged", seed=7, batch_size=5)


@pytest.mark.parametrize(("x", "per_step"), [("steps", 1), ("samples", 5), ("time", 2)])
def test_the_line_is_the_mean_and_the_band_one_sample_deviation(seeds, x, per_step):
    (axes,) = experiments.plot(x=x).axes
    mean, std, xs = 100 * SCORES.mean(axis=0), 100 * SCORES.std(axis=0, ddof=1), per_step * np.array([10, 20, 30])
    np.testing.assert_allclose(axes.lines[0].get_xydata(), np.c_[xs, mean])
    corners = np.unique(axes.collections[0].get_paths()[0].vertices, axis=0)
    np.testing.assert_allclose(corners[:, 1], np.c_[mean - std, mean + std].ravel())
    assert axes.get_ylabel() == "Test accuracy (%)"


@pytest.mark.parametrize(("name", "opening"), [("f.pdf", b"%PDF"), ("f.PNG", b"\x89PNG"), ("f.svg", b"<?xml")])
def test_the_suffix_chooses_the_format(seeds, answer, name, opening):
    answer(f"plot --metric lr --title '$a^' --to {name}")
    assert Path(name).read_bytes().startswith(opening)


def test_a_plot_that_cannot_be_says_why(seeds, bench):
    assert "no value" in bench.refusal("plot --metric cpu_s")
    assert "train/loss" in bench.refusal("plot --metric train/los")
    assert ".svg" in bench.refusal("plot --to f.jpg")
    assert "samples" in bench.refusal("plot --x days")
    assert "no such runs" in bench.refusal("plot --tag none")


def test_a_report_of_many_runs_has_groups_and_effects_and_few_details(record, answer):
    for lr in range(1, 11):
        for seed in (1, 2):
            record([0.01 * lr + 0.1 * seed], lr=lr, seed=seed)
    assert len(answer("report --json")) == 20
    page = Path("runs/report.html").read_text("utf-8")
    assert page.index("25.00 ± 7.07") < page.index("16.00 ± 7.07") < page.index("Effect of each setting")
    assert "2 with lower scores" in page and page.count("<pre>") == 2


def test_tensorboard_loads_the_export_and_a_second_export_replaces_the_first(record, answer):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_multiplexer")
    record([0.25, 0.5], name="../a")
    answer("tensorboard --to board")
    answer("rename 1 b")
    answer("tensorboard --to board")
    board = events.EventMultiplexer().AddRunsFromDirectory("board").Reload()
    assert list(board.Runs()) == ["1,b"]
    assert [(point.step, point.value) for point in board.Scalars("1,b", "test/accuracy")] == [(10, 0.25), (20, 0.5)]
    assert [point.value for point in board.Scalars("1,b", "train/loss")] == pytest.approx(1 / np.arange(1, 21))

import base64
import html
import io
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorlite import experiments
from tensorlite.training.config import read_recipe
from tests.training.workbench import bars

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


def test_a_score_is_drawn_against_a_setting_with_a_line_for_each_choice_of_the_others(record):
    for lr, scores in zip((0.1, 0.001, 0.01), SCORES, strict=True):
        for seed, score in enumerate(scores):
            record([0.01, score], lr=lr, seed=seed)
    record([0.45], lr=0.01, momentum=0.5)
    record([0.99], "diverged", lr=1)
    (axes,) = (figure := experiments.plot(x="lr")).axes
    (line, _, (whiskers,)), (other, *_) = axes.containers
    np.testing.assert_allclose(line.get_xydata(), np.c_[[0.001, 0.01, 0.1], 100 * SCORES.mean(axis=1)[[1, 2, 0]]])
    np.testing.assert_allclose(
        [np.ptp(bar[:, 1]) for bar in whiskers.get_segments()], 200 * SCORES.std(1, ddof=1)[[1, 2, 0]]
    )
    assert other.get_xydata().tolist() == [[0.01, 45]] and axes.get_xscale() == "log"
    assert [text.get_text() for text in figure.legends[0].texts] == ["the defaults", "momentum=0.5"]
    by_seed = experiments.plot(x="seed", metric="loss", where=["lr=0.1"]).axes[0].containers[0][0]
    np.testing.assert_allclose(by_seed.get_xydata(), np.c_[range(3), 1 - SCORES[0]])


def test_training_and_validation_share_a_panel(seeds, bench):
    (axes,) = (figure := experiments.plot(metric="train/loss,loss")).axes
    training, validation = axes.lines
    np.testing.assert_allclose(training.get_ydata(), 1 / np.arange(1, 31))
    np.testing.assert_allclose(validation.get_ydata(), 1 - SCORES.mean(axis=0))
    assert [text.get_text() for text in figure.legends[0].texts] == ["Training loss", "Test loss"]
    assert "cannot share" in bench.refusal("plot --metric loss,accuracy")


@pytest.fixture
def mixed(record):
    record([0.9], name="a name that is far too long for any narrow table", adam=True, augment="affine+elastic")
    record([0.95], **read_recipe("quick"), holdout=0.1)
    for lr, seed in itertools.product((0.003, 0.01), (1, 2)):
        record([0.5 + lr * seed], name="rates", lr=lr, seed=seed)
    record([0.1], "diverged", lr=50)


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_tables_of_mixed_runs_fit_the_terminal(mixed, answer, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr("tensorlite.cli.console.stdout._width", columns)
    each, grouped = answer("runs"), answer("runs --group")
    assert max(map(len, (each + grouped).splitlines())) <= columns
    assert len(each.splitlines()) <= 15 and len(grouped.splitlines()) <= 14
    assert re.search(r"^ +2 +95.00% .*config=quick", each, re.M) and re.search(r"^ +7 .*diverged", each, re.M)
    assert re.search(r"^5-6 +51.50 ± 0.71 .*lr=0.01", grouped, re.M)


def test_a_legend_of_mixed_runs_has_their_numbers_and_rates(mixed):
    labels = [text.get_text() for text in experiments.plot().legends[0].texts]
    assert labels[1:4] == [
        "run 2: config=quick holdout=0.1 (n = 1)",
        "run 3-4: rates lr=0.003 (n = 2)",
        "run 5-6: rates lr=0.01 (n = 2)",
    ]


def test_a_report_shows_mistakes_as_the_photos_that_they_are(bench):
    for n, (image, label) in enumerate(zip(*bars(80), strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((300, 200)).save(f"photos/{label}/p&{n}.jpg")
    bench.json("train --data photos --model small.py --steps 1 --lr 1e-6 --holdout 20")
    bench.run("report --model small.py")
    shown = re.findall(
        r'jpeg;base64,(.*?)" alt="(\d),.*?title="(.*?)"', Path("runs/report.html").read_text("utf-8"), re.S
    )
    assert len(shown) >= 5
    for content, label, file in shown:
        picture, original = Image.open(io.BytesIO(base64.b64decode(content))), Image.open(html.unescape(file))
        assert picture.size == (240, 160) and Path(file).parent.name == label
        assert np.abs(np.asarray(picture.convert("L"), int) - original.resize(picture.size)).mean() < 3

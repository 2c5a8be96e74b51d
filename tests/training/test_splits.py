"""The test images and the holdout belong to the data, and stay with the weights that were trained on it."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import datasets
from tensorlite.store.state import load_state, save_state
from tensorlite.training.start.gathering import gather
from tensorlite.training.start.resuming import settle
from tests.training import shapes
from tests.training.workbench import bars

SAMPLES = Path(__file__).parent / "samples"
TRAIN = "train --model tiny.py --data set --steps 1 --batch-size 16 --threads 1"


@pytest.fixture(autouse=True)
def pictures(bench):
    shapes.write("set", range(84))
    shutil.copy(SAMPLES.parents[1] / "store/samples/tiny.py", "tiny.py")


def sides(state=None, given=None, **settings):
    """The images that a run would train, validate and, beside a holdout, test on."""
    real_file = gather(settle(state, {"model": "tiny.py", **settings}), given, lambda _: None)
    parts = filter(None, (real_file.train, real_file.validation, real_file.test))
    return [{image.tobytes() for image in part.inputs[... if part.rows is None else part.rows]} for part in parts]


def released(name):
    """A sample that a released version trained on these very pictures."""
    state = load_state(SAMPLES / name)
    save_state(name, dataclasses.replace(state, config=state.config | {"data": str(Path("set").resolve())}))
    return name


def test_the_seed_moves_neither_the_test_images_nor_the_holdout():
    usual = sides(data="set", holdout=12)
    assert sides(data="set", holdout=12, seed=1) == usual
    assert all(map(set.__ne__, sides(data="set", holdout=12, split_seed=1), usual))
    images, labels = bars(60)
    arrays = images, np.sort(labels)
    assert sides(given=arrays, holdout=12, seed=1) == sides(given=arrays, holdout=12)


def test_the_split_goes_with_the_weights(bench):
    bench.json(f"{TRAIN} --split-seed 2 --holdout 12")
    first = sides(data="set", split_seed=2, holdout=12)
    shutil.copytree("set", "copy")
    assert sides(1, seed=5) == sides(1, weights_only=True, seed=5) == sides(1, weights_only=True, data="copy") == first
    assert sides(1, datasets.load("set"), weights_only=True)[2] == first[2]
    bench.run("export 1 weights.safetensors")
    assert sides("weights.safetensors", data="copy") == [first[0] | first[1], first[2]]
    predictor = tl.load(1, "tiny.py")
    assert predictor.evaluate(datasets.load("set")).loss == pytest.approx(predictor.evaluate("set").loss)
    assert "leave out --split-seed" in bench.refusal("train 1 --model tiny.py --weights-only --split-seed 3")
    assert "6 of the holdout's 18 rows" in bench.json("train 1 --model tiny.py --holdout 18 --steps 2")["err"]


def test_a_state_whose_seed_picked_its_split_keeps_it(bench):
    """Commit 09a2ee2 wrote the sample with --seed 1 --holdout 12, and printed these losses."""
    state = released("pictures-seed-1.safetensors")
    assert bench.json(f"train {state} --model tiny.py")["loss"] == pytest.approx(1.0736230)
    assert bench.json(f"evaluate {state} --model tiny.py")["loss"] == pytest.approx(1.0855284)
    assert sides(state, weights_only=True) == sides(state, seed=2) == sides(state) != sides(data="set", holdout=12)


def test_the_stratified_split_of_the_first_release_outlasts_fine_tuning(bench):
    state = released("pictures-0.1.0.safetensors")
    first = sides(state)
    assert sides(state, weights_only=True, seed=1) == sides(state, datasets.load("set"), weights_only=True) == first
    assert sides(bench.json(f"train {state} --model tiny.py --weights-only --seed 1 --steps 1")["state"]) == first

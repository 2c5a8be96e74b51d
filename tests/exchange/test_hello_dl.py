import string
import struct

import numpy as np
import pytest

from tensorlite import datasets
from tensorlite.errors import StateError
from tensorlite.exchange import hello_dl
from tensorlite.exchange.weights import open_state
from tensorlite.inference.predictor import load
from tensorlite.store.state import State, save_state

MATRICES = [(32, 3, 3), (32, 1, 1), (2048, 3, 3), (64, 1, 1), (8192, 3, 3), (128, 1, 1)]
MATRICES += [(1, 64, 512), (1, 64, 1), (1, 128, 64), (1, 128, 1), (1, 26, 128), (1, 26, 1)]


def counting_file(path, matrices=MATRICES):
    """A state in which each value is its own position, written number by number from the format's description."""
    numbers, position = [12345, 67890], 0
    for count, rows, columns in matrices:
        for _ in range(count):
            numbers += [rows, columns, *range(position, position + rows * columns)]
            position += rows * columns
    path.write_bytes(struct.pack(f"<{len(numbers) + 2}f", *numbers, 9876, 54321))
    return path


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    return counting_file(tmp_path_factory.mktemp("hello-dl") / "any.name")


def test_its_layout_is_turned_into_pytorchs(counting):
    weights = open_state(counting).weights
    assert weights["c1.weight"][1, 0].tolist() == [[9, 12, 15], [10, 13, 16], [11, 14, 17]]
    assert weights["c2.weight"][1, 2, 0, 0] == 320 + 9 * (32 + 2)
    assert weights["c2.bias"][0] == 32 * (320 + 9 * 2048)
    first = 320 + 9 * 2048 + 64 + 9 * 8192 + 128
    assert ((weights["fc1.weight"][0, :5] - first) / 64).tolist() == [0, 2, 1, 3, 4]


def test_writing_gives_back_the_same_bytes(counting, tmp_path):
    hello_dl.write_state(tmp_path / "x.state", open_state(counting))
    assert (tmp_path / "x.state").read_bytes() == counting.read_bytes()
    assert counting.stat().st_size == 632_744


def test_logged_weights_stand_in_state_file_order(counting):
    weights = open_state(counting).weights
    rows = list(hello_dl.weight_rows(5, weights, {"c2.bias": np.ones(64)}))
    assert [row["val"] for row in rows] == [row["pos"] for row in rows] == list(range(137_178))
    described = [
        [rows[pos][key] for key in ("name", "subname", "idx", "row", "col", "grad")] for pos in (10, 18753, -28)
    ]
    assert described == [["c1", "filter", 1, 1, 0, 0], ["c2", "bias", 1, 0, 0, 32], ["fc3", "weights", 0, 24, 127, 0]]


def test_another_models_weights_are_logged_too():
    rows = hello_dl.weight_rows(1, {"out.weight": np.array([[1.0, 2.0]]), "out.bias": np.array([3.0])}, {})
    assert [(row["subname"], row["col"], row["val"]) for row in rows] == [
        ("weights", 0, 1),
        ("weights", 1, 2),
        ("bias", 0, 3),
    ]


def test_another_layout_is_refused_with_the_shapes_that_differ(tmp_path):
    path = counting_file(tmp_path / "old.state", [*MATRICES[:2], (64, 3, 3), *MATRICES[3:]])
    with pytest.raises(StateError, match=r"c2.weight is 64 of 3×3 in the file and 2,048 of 3×3 in the model\. Use"):
        open_state(path)


def test_a_cut_file_is_refused(counting, tmp_path):
    (tmp_path / "cut").write_bytes(counting.read_bytes()[:4000])
    with pytest.raises(StateError, match="cut short"):
        open_state(tmp_path / "cut")


def test_only_the_letter_model_with_its_classes_can_be_written(counting, tmp_path):
    with pytest.raises(StateError, match="only the model `letters`"):
        hello_dl.write_state(tmp_path / "x.state", State({"w": np.ones(2)}))
    with pytest.raises(StateError, match="a to z"):
        hello_dl.write_state(
            tmp_path / "x.state", State(open_state(counting).weights, classes=tuple(string.printable[:26]))
        )
    assert not list(tmp_path.iterdir())


def test_someone_who_looks_for_its_state_file_is_told_where_ours_are(tmp_path):
    with pytest.raises(StateError, match=r"runs/RUN_ID/last\.safetensors"):
        open_state(tmp_path / "tensor-convo-par.state")


def test_a_folder_of_runs_suggests_one_of_them(tmp_path):
    save_state(tmp_path / "4" / "last.safetensors", State({"w": np.ones(2)}))
    assert open_state(tmp_path / "4").weights["w"].tolist() == [1, 1]
    with pytest.raises(StateError, match=r"such as .*4$"):
        open_state(tmp_path)


def test_a_real_state_gives_hello_dls_own_log_probabilities(real_file):
    expected = np.loadtxt(real_file("fixtures/hello-dl/log-probabilities.csv"), str, delimiter=",", skiprows=1)
    predictor, data = load(real_file("fixtures/hello-dl/letters.state")), datasets.load(real_file("data/emnist"))
    logits = predictor.logits(data.test.images[expected[:, 0].astype(int)])
    ours = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    np.testing.assert_allclose(ours, expected[:, 2:].astype(float), atol=1e-3)
    assert predictor.evaluate(data).accuracy == pytest.approx(0.860, abs=5e-4)


def test_a_real_older_state_is_refused(real_file):
    with pytest.raises(StateError, match=r"c2.weight is 64 of 3×3 .* c3.weight is 128 of 3×3"):
        open_state(real_file("fixtures/hello-dl/older-layout.state"))

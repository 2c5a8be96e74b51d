"""What a model with many weights costs besides them."""

import subprocess
import sys

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn, portable
from tensorlite.errors import DivergedError
from tensorlite.nn import functional as F
from tensorlite.store import state

SCRIPT = """
import sys, numpy as np, tensorlite as tl
def fit(rows):
    model = tl.nn.Sequential(tl.nn.Embedding(rows, 256), tl.nn.Flatten(), tl.nn.Linear(512, 2))
    x = np.random.default_rng(0).integers(0, rows, (512, 2))
    tl.fit(model, (x, x[:, 0] % 2), batch_size=512, steps=2, adam=True, quiet=True, out=sys.argv[1])
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(-(fit(64) - fit(40_000)) / (40_000 * 256 * 4))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_training_holds_the_weights_their_gradient_and_the_moments_and_little_else(tmp_path):
    assert float(subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path])) < 5


def test_a_state_that_waits_on_the_disk_is_the_one_that_a_diverged_run_goes_back_to(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MOST_HELD", 0)
    model, x = nn.Linear(3, 1), np.full((8, 3), 1e3, np.float32)
    first = model.state_dict()
    with pytest.raises(DivergedError, match="of step 0"):
        tl.fit(model, (x, x[:, :1]), loss=F.mse_loss, lr=1e30, steps=9, out=tmp_path, quiet=True)
    tl.testing.assert_close(model.state_dict(), first)
    assert np.array_equal(state.load_state(tmp_path / "1" / state.LAST).weights["weight"], first["weight"].numpy())
    assert [path.name for path in (tmp_path / "1").glob("*") if path.suffix != ".lock"] == [state.LAST]


def test_normal_numbers_do_not_depend_on_their_pieces():
    sizes, turns = (draws := np.random.default_rng(0)).random((2, 3, 9001))
    found = portable.normal(ours := np.random.default_rng(0), (3, 9001))
    np.testing.assert_allclose(found, np.sqrt(-2 * np.log(1 - sizes)) * np.cos(2 * np.pi * turns), atol=1e-12)
    assert ours.random() == draws.random()

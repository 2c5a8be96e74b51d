"""Idle workers take parts of a shard's calls."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.cpu.runtime import dispatch, pool
from tensorlite.nn import functional as F
from tests import twins, zoo

IMAGES = np.random.default_rng(0).integers(256, size=(52, 1, 28, 28), dtype=np.uint8)
LABELS = np.arange(52) % 26


@pytest.mark.parametrize(("build", "size"), [(lambda: twins.letters(nn), 52), (lambda: zoo.build("separable", tl), 13)])
def test_one_shard_gives_the_same_weights_on_any_number_of_threads(monkeypatch, tmp_path, build, size):
    def train(threads):
        tl.manual_seed(0)
        data = (IMAGES, LABELS), (IMAGES[:2], LABELS[:2])
        result = tl.fit(build(), data, batch_size=size, shards=1, steps=4, threads=threads, out=tmp_path, quiet=True)
        return [value.tobytes() for value in result.model.state_dict().values()]

    boards, new_board = [], dispatch.new_board
    monkeypatch.setattr(pool, "usable_cores", lambda: 3)
    monkeypatch.setattr(dispatch, "new_board", lambda *given: boards.append(new_board(*given)) or boards[-1])
    assert train(1) == train(3)
    assert [board[dispatch.LINE + dispatch.PARTS] > 1 for board in boards] == [False, True]


def test_attention_is_the_same_to_the_bit_however_finely_it_is_cut(cut_finely):
    def gradients():
        model.zero_grad()
        tl.compile(lambda x: F.cross_entropy(model(x), LABELS[:5]))(IMAGES[:5] / np.float32(255)).backward()
        return [parameter.grad.numpy().tobytes() for parameter in model.parameters()]

    model = zoo.build("vit", tl)
    whole = gradients()
    with cut_finely() as workers:
        assert gradients() == whole
        assert workers.board[dispatch.LINE + dispatch.PARTS] > 1

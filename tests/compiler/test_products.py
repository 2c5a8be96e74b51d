"""The matrix product with its panels packed, and attention by tiles."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.cpu.codegen import gemm
from tensorlite.nn import functional as F
from tests.compiler.comparing import agree, outcome

SHAPES = [(67, 1031, 203), (259, 70, 1101), (601, 449, 70), (35, 390, 17)]  # with every kind of tail


@pytest.mark.parametrize(("rows", "terms", "columns"), SHAPES)
@pytest.mark.parametrize("turned", [False, True])
def test_a_large_product_matches_float64_however_it_is_cut(plans, cut_finely, rows, terms, columns, turned):
    def product(a, b):
        return a @ (b.T if turned else b)

    draws = np.random.default_rng(0)
    arrays = [draws.standard_normal(x, np.float32) for x in ((rows, terms), (terms, columns)[:: -1 if turned else 1])]
    whole = agree(plans, product, *arrays, tolerance=2e-6)
    with cut_finely():
        assert [x.tobytes() for x in outcome(tl.compile(product), arrays)] == [x.tobytes() for x in whole]


def test_those_shapes_meet_every_way_of_packing(monkeypatch):
    found, product_of = [], gemm.product_of
    monkeypatch.setattr(gemm, "product_of", lambda *given: found.append(product_of(*given)) or found[-1])
    for rows, terms, columns in SHAPES[:3]:
        outcome(tl.compile(tl.matmul), [np.ones(x, np.float32) for x in ((rows, terms), (terms, columns))])
    assert {one.packs_right for one in found} >= {"copied", "turned"}
    assert all(any(getattr(one, name) for one in found) for name in ("packs_left", "streams_left", "run", "tail"))


@pytest.mark.parametrize(("queries", "keys"), [(150, 150), (130, 200), (200, 70)])
@pytest.mark.parametrize("way", ["plain", "causal", "padded", "barred"])
def test_attention_by_tiles_matches_pytorch(torch, queries, keys, way):
    draws = np.random.default_rng(0)
    arrays = [draws.standard_normal((2, heads, n, 8), np.float32) for heads, n in ((2, queries), (1, keys), (1, keys))]
    mask = {"padded": draws.random((2, 1, 1, keys)) > 0.3, "barred": draws.random((queries, keys)) > 0.3}.get(way)
    if way == "barred":
        mask[3] = False  # this query sees nothing

    def attend(library, prepare=lambda function: function):
        given = [library.tensor(x, requires_grad=True) for x in arrays]
        options = {"is_causal": way == "causal"} if mask is None else {"attn_mask": library.tensor(mask)}
        y = prepare(lambda *x: library.nn.functional.scaled_dot_product_attention(*x, **options))(*given)
        y.sin().sum().backward()
        return [x.detach().numpy() for x in (y, *(x.grad for x in given))]

    for ours in (attend(tl), attend(tl, tl.compile)):
        for found, expected in zip(ours, attend(torch), strict=True):
            np.testing.assert_allclose(found, expected, atol=3e-5)


def test_long_attention_never_holds_all_its_weights(plans):
    length = 1024
    agree(plans, lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), (1, 2, length, 16))
    buffers = {buffer for row in plans[-1].rows for buffer in row.writes}
    assert max(buffer.size for buffer in buffers) <= 2 * length * length * 4 // 16


@pytest.mark.parametrize("layer", [tl.nn.LSTM, tl.nn.GRU])
def test_a_recurrence_and_attention_have_second_derivatives(layer):
    def function(x):
        return F.scaled_dot_product_attention(y := recurrent(x)[0], y, y, is_causal=True)

    recurrent = layer(2, 2, bidirectional=True).double()
    assert tl.gradcheck(function, np.random.default_rng(0).normal(size=(3, 2, 2)), order=2)

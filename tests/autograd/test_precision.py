"""Small float32 arrays, which stay in NumPy, against the same sums in float64."""

import numpy as np
import pytest

import tensorlite as tl

ROWS = np.random.default_rng(0).normal(1e6, 1, (8000, 4)).astype(np.float32)
LAYOUTS = {
    "down columns": (ROWS, 0),
    "along the rows of a transpose": (ROWS.T, 1),
    "along a middle axis": (ROWS.reshape(2, 4000, 4), 1),
    "over two axes apart": (ROWS.reshape(8000, 2, 2), (0, 2)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "tolerance"), [("sum", 2e-7), ("mean", 2e-7), ("var", 2e-3), ("std", 2e-3)])
def test_a_reduction_keeps_its_digits_however_the_array_lies(layout, name, tolerance):
    x, axis = LAYOUTS[layout]
    result = getattr(tl.Tensor(x), name)(axis=axis).numpy()
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, getattr(x.astype(np.float64), name)(axis=axis), rtol=tolerance)


def test_running_sums_and_logsumexp_keep_their_digits():
    np.testing.assert_allclose(tl.cumsum(ROWS, 0).numpy(), ROWS.astype(np.float64).cumsum(0), rtol=2e-7)
    x = np.full((8000, 4), -17, np.float32)  # beside 1, each of these powers is less than half an ulp
    x[0] = 0
    np.testing.assert_allclose(tl.logsumexp(x, 0).numpy(), np.log1p(7999 * np.exp(-17)), rtol=1e-6)


def test_the_gradient_of_a_broadcast_row_keeps_its_digits():
    bias = tl.zeros(4, requires_grad=True)
    (bias + ROWS).backward(ROWS)
    np.testing.assert_allclose(bias.grad.numpy(), ROWS.astype(np.float64).sum(0), rtol=2e-7)


def test_batch_norm_and_softmax_keep_their_digits_down_columns():
    norm, exact = tl.nn.BatchNorm1d(4, momentum=1.0), ROWS.astype(np.float64)
    np.testing.assert_allclose(norm(tl.Tensor(ROWS)).numpy(), (exact - exact.mean(0)) / exact.std(0), atol=0.05)
    np.testing.assert_allclose(norm.running_mean.numpy(), exact.mean(0), rtol=2e-7)
    np.testing.assert_allclose(norm.running_var.numpy(), exact.var(0, ddof=1), rtol=2e-3)
    x = tl.Tensor(np.where(np.arange(8000)[:, None], -17, np.zeros(4)).astype(np.float32))
    np.testing.assert_allclose(x.log_softmax(0).numpy()[0], -np.log1p(7999 * np.exp(-17)), rtol=1e-6)
    np.testing.assert_allclose(x.softmax(0).numpy()[0], 1 / (1 + 7999 * np.exp(-17)), rtol=1e-6)

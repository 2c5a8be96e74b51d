import numpy as np
import pytest

from tensorlite.compiler.functions import Generated
from tensorlite.cpu.tuned.factors import weighted_products
from tensorlite.cpu.tuned.rows import weighted_sum


@pytest.mark.parametrize(("rank", "outputs", "inputs"), [(16, 64, 512), (3, 23, 51), (1, 7, 5)])
def test_summing_factors_gives_the_bits_of_summing_their_products(rank, outputs, inputs):
    generator, origin, size = np.random.default_rng(0), 5, outputs * inputs
    dy, x = (generator.standard_normal((3, rank, columns), np.float32) for columns in (outputs, inputs))
    weights, width = np.float32([0.3, 0.5, 0.2]), origin + size + 9
    factors, products = np.full((2, 3, width), np.nan, np.float32)
    for i in range(3):
        factors[i, origin:][: rank * (outputs + inputs)] = np.append(dy[i].T, x[i])
        Generated(lambda dy, x: [dy.T @ x])((dy[i], x[i]), [products[i, origin:][:size].reshape(outputs, inputs)])
    found, wanted = np.full((2, width), np.nan, np.float32)
    for start, stop in ((0, 6), (6, outputs)):
        columns = origin + start * inputs, origin + stop * inputs
        weighted_products(factors, 3, width, *columns, weights, found, origin, rank, outputs, inputs)
    weighted_sum(products, 3, width, origin, origin + size, weights, wanted)
    np.testing.assert_array_equal(found, wanted)  # and NaN on either side, where nothing may be written
    exact = np.einsum("s,sko,ski->oi", weights.astype(float), dy.astype(float), x.astype(float))
    np.testing.assert_allclose(found[origin:][:size], exact.ravel(), atol=1e-5)

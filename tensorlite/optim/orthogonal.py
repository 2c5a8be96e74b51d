"""Muon's direction: a matrix with its singular values moved close to 1, by Newton and Schulz's iteration.

It is plain NumPy, so it is lowered to the product kernel like any other formula.
"""

import math
from typing import Any

import numpy as np

COEFFICIENTS = 3.4445, -4.7750, 2.0315  # of Jordan et al. (2024): five steps take a value of 0.002 to about 1
LONGEST_ROUND = (
    5  # steps on a Gram matrix. Each multiplies its rounding errors by about 12, which float32 bears so long
)

# The factor on the rate, from the matrix's rows and columns. The names are PyTorch's.
ADJUSTMENTS = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def orthogonalised(x: Any, steps: int, coefficients: tuple[float, ...], eps: Any) -> Any:
    """`steps` times X ← (a + bG + cG²)X with G = XXᵀ, starting from x over its norm.

    Each factor is a polynomial in G. So for a wide matrix, a round of steps multiplies only these small factors, and X
    once at its end.
    """
    rows, columns = x.shape
    if rows > columns:
        return orthogonalised(x.T, steps, coefficients, eps).T
    (a, b, c), each = coefficients, LONGEST_ROUND if 2 * columns > 3 * rows else 1
    x, diagonal = x / np.maximum(np.sqrt((x * x).sum()), eps), a * np.eye(rows, dtype=x.dtype)
    for done in range(0, steps, each):
        gram = x @ x.T
        product = factor = diagonal + b * gram + c * (gram @ gram)
        for _ in range(1, min(each, steps - done)):
            gram = factor @ gram @ factor
            factor = diagonal + b * gram + c * (gram @ gram)
            product = factor @ product
        x = product @ x
    return x

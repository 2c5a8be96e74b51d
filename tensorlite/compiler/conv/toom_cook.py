"""The small matrices of Winograd's method, by Toom and Cook's construction, and their product with a tile of loads."""

import functools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from tensorlite import loops
from tensorlite.loops import Expr

TransformMatrix = Sequence[Sequence[float]]
Tile = list[list[Expr]]

# Where the polynomials are evaluated, besides at infinity. These lose few digits, and are exact in binary.
POINTS = {1: "", 2: "0", 3: "0 1", 4: "0 1 -1", 5: "0 1 -1 1/2", 6: "0 3/4 -3/4 3/2 -3/2"}


@functools.cache
def transforms(outputs: int, taps: int) -> tuple[TransformMatrix, TransformMatrix, TransformMatrix]:
    """Aᵀ, G and Bᵀ along one axis."""
    size = outputs + taps - 1
    points = [Fraction(point) for point in POINTS[size].split()]

    def vanishing(roots: list[Fraction]) -> list[Fraction]:
        coefficients = [Fraction(1)]
        for root in roots:
            coefficients = [
                high - root * low
                for high, low in zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
            ]
        return coefficients + [Fraction(0)] * (size - len(coefficients))

    def powers(count: int) -> list[list[Fraction]]:
        return [[point**k for k in range(count)] for point in points] + [
            [Fraction(k == count - 1) for k in range(count)]
        ]

    others = [[other for other in points if other != point] for point in points]
    scales = [math.prod(point - other for other in own) for point, own in zip(points, others, strict=True)]
    g = [[power / scale for power in row] for row, scale in zip(powers(taps), [*scales, 1], strict=True)]
    exact = np.array(powers(outputs)).T, g, [*map(vanishing, [*others, points])]
    return tuple(np.array(matrix, float).tolist() for matrix in exact)


def _combined(row: Sequence[float], values: Sequence[Expr]) -> Expr:
    """Σ row · values. Terms whose coefficients have one size are added first, in a form that other rows can share."""
    total = None
    for size in sorted({abs(c) for c in row if c}, key=lambda size: size != 1):
        (sign, part), *others = [(c, value) for c, value in zip(row, values, strict=True) if abs(c) == size]
        for c, value in others:
            part = part + value if c == sign else part - value
        if total is None:
            total = part if sign == 1 else part * sign
        else:
            total = loops.apply("fma", part, sign, total) if size != 1 else total + part if sign > 0 else total - part
    assert total is not None
    return total


def transformed(matrices: Iterable[TransformMatrix], tile: Tile) -> Tile:
    return [*map(list, _transform(*(tuple(map(tuple, rows)) for rows in (*matrices, tile))))]


@functools.lru_cache(256)
def _transform(down: TransformMatrix, across: TransformMatrix, tile: Tile) -> Tile:
    rows = [[_combined(row, column) for column in zip(*tile, strict=True)] for row in down]
    return [[_combined(row, values) for row in across] for values in rows]


def turned(matrix: TransformMatrix) -> TransformMatrix:
    return list(zip(*matrix, strict=True))

"""First weights, as in `torch.nn.init`. Each function fills a tensor, and returns it.

Their bits are the same on every CPU, except those of `orthogonal_`, which come from LAPACK.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlite import portable
from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.ops.draws import source
from tensorlite.errors import ShapeError, UsageError, lacking_in
from tensorlite.random import Generator

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_", "orthogonal_",
    "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip
LINEAR = ("linear", "sigmoid", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
MOST_ROUNDS = 10_000  # of drawing again


def constant_(tensor: Any, val: Any) -> Any:
    with no_grad():
        (tensor if isinstance(tensor, Tensor) else Tensor(tensor, False))[...] = val
    return tensor


def zeros_(tensor: Any) -> Any:
    return constant_(tensor, 0)


def ones_(tensor: Any) -> Any:
    return constant_(tensor, 1)


def eye_(tensor: Any) -> Any:
    return constant_(tensor, np.eye(*tensor.shape))


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Any:
    return constant_(tensor, source(generator).random(tensor.shape) * (b - a) + a)


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Any:
    return constant_(tensor, portable.normal(source(generator), tensor.shape, mean, std, tensor.dtype))


def trunc_normal_(
    tensor: Any,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Any:
    """Normal, with what falls outside [a, b] drawn again."""
    values, pending = np.empty(tensor.size), np.arange(tensor.size)
    for _ in range(MOST_ROUNDS):
        values[pending] = portable.normal(source(generator), (len(pending),), mean, std)
        if not len(pending := pending[(values[pending] < a) | (values[pending] > b)]):
            return constant_(tensor, values.reshape(tensor.shape))
    raise UsageError(f"almost nothing of a normal distribution with mean {mean} and std {std} lies in [{a}, {b}]")


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope * slope)), "selu": 0.75}
    if nonlinearity not in (gains := gains | dict.fromkeys(LINEAR, 1.0)):
        raise UsageError(f"there is no gain for {nonlinearity!r}; choose from {', '.join(gains)}")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Any) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"a fan-in and a fan-out need weights with two or more axes, not {tensor.shape}")
    return math.prod(tensor.shape[1:]), tensor.shape[0] * math.prod(tensor.shape[2:])


def _xavier(tensor: Any, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def _kaiming(tensor: Any, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise UsageError(f'the mode is "fan_in" or "fan_out", not {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"])


def xavier_normal_(tensor: Any, gain: float = 1.0, generator: Generator | None = None) -> Any:
    return normal_(tensor, 0, _xavier(tensor, gain), generator)


def xavier_uniform_(tensor: Any, gain: float = 1.0, generator: Generator | None = None) -> Any:
    bound = math.sqrt(3) * _xavier(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Any,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Any:
    return normal_(tensor, 0, _kaiming(tensor, a, mode, nonlinearity), generator)


def kaiming_uniform_(
    tensor: Any,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Any:
    bound = math.sqrt(3) * _kaiming(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def orthogonal_(tensor: Any, gain: float = 1.0, generator: Generator | None = None) -> Any:
    """Orthonormal rows or columns, whichever are fewer, with all axes after the first taken as one."""
    rows, columns = len(tensor), _calculate_fan_in_and_fan_out(tensor)[0]
    q, r = np.linalg.qr(source(generator).standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r)) * gain
    return constant_(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())

"""Random tensors. In a captured or sharded pass they are a function of the key and the row, as dropout's mask is.

Anywhere else they come from the generator that `manual_seed` sets, whose bits are the same on every CPU.
"""

import math
from typing import Any

import numpy as np

from tensorlite import random
from tensorlite.autograd.modes import mode, plain_numpy
from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.arithmetic import floor, sqrt
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.creation import like, made
from tensorlite.autograd.ops.exponentials import log
from tensorlite.autograd.ops.reductions import cumsum
from tensorlite.autograd.ops.sorting import argsort
from tensorlite.autograd.ops.trigonometry import cos
from tensorlite.autograd.primitive import Primitive, method
from tensorlite.autograd.tensor import Operand, Spec, Tensor, as_tensor, defaults, values_of
from tensorlite.axes import Shape, sizes
from tensorlite.errors import UsageError
from tensorlite.random import Generator

__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm",
]  # fmt: skip

KEY = Spec((2,), np.dtype(np.int64))  # the random stream, and the place of the shard's first row in the whole batch

# An op, so that a template which holds it draws anew each time that it is applied.
_fresh_key = Primitive("fresh_key", lambda: np.array([random.default_generator().integers(2**63), 0], KEY.dtype))


def _uniform_forward(key: np.ndarray, shape: Shape, site: int) -> np.ndarray:
    return random.uniform(key[0], site, key[1] * math.prod(shape[1:]), math.prod(shape)).reshape(shape)


def _onnx_uniform(w: Graph, shape: Shape, site: int) -> str:
    return w.add("RandomUniformLike", w.add("ConstantOfShape", w.sizes(w.result_shapes)))


_uniform = Primitive("uniform", _uniform_forward, onnx=Onnx(_onnx_uniform, resizes=True), draws=True)


def next_draw() -> tuple[Tensor, int]:
    """The key and the call site for one random op."""
    return (_fresh_key(), 0) if mode.draws is None else mode.draws()


def source(generator: Generator | None) -> np.random.Generator:
    return generator.numpy if generator else random.default_generator()


def _by_position(generator: Generator | None) -> bool:
    return generator is None and bool(mode.tracer or mode.draws)


def rand(*shape: Any, size: Any = None, generator: Generator | None = None, **options: Any) -> Tensor:
    """Uniform in [0, 1)."""
    if not _by_position(generator):
        return made(source(generator).random(sizes(shape, size), np.float32), defaults.float, **options)
    key, site = next_draw()
    return made(_uniform(key, shape=sizes(shape, size), site=site), defaults.float, **options)


@plain_numpy()  # kernels round otherwise, and a draw must not depend on how many are made with it
def randn(*shape: Any, size: Any = None, generator: Generator | None = None, **options: Any) -> Tensor:
    """Standard normal."""
    shape = sizes(shape, size)
    if not _by_position(generator):
        return made(source(generator).standard_normal(shape), defaults.float, **options)
    return made(
        sqrt(log(1 - rand(shape)) * -2) * cos(rand(shape) * math.tau), defaults.float, **options
    )  # Box and Muller


rand_like, randn_like = like(rand), like(randn)


def randint(*given: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    """`randint(low=0, high, size)`: integers from `low` up to but without `high`."""
    *bounds, size = *given, *(options.pop(name) for name in ("low", "high", "size") if name in options)
    low, high = bounds if len(bounds) == 2 else (0, *bounds)
    if not _by_position(generator):
        return made(source(generator).integers(low, high, size), np.int64, **options)
    fraction = rand(size, dtype=np.float64) + rand(size, dtype=np.float64) * 2.0**-24
    return made(floor(fraction * (high - low)) + low, np.int64, **options)


def randint_like(input: Operand, *bounds: int, **options: Any) -> Tensor:
    x = as_tensor(input)
    options.setdefault("dtype", x.dtype)
    return randint(*bounds, size=x.shape, **options)


def normal(mean: Operand = 0.0, std: Operand = 1.0, size: Any = None, **options: Any) -> Tensor:
    """No gradient reaches `mean` or `std`, as in PyTorch."""
    mean, std = (x.detach() if isinstance(x, Tensor) else x for x in (mean, std))
    wanted, shape = options.pop("requires_grad", False), np.broadcast_shapes(np.shape(mean), np.shape(std))
    return (randn(shape if size is None else size, **options) * std + mean).requires_grad_(wanted)


def randperm(n: int, *, generator: Generator | None = None, **options: Any) -> Tensor:
    order = argsort(rand(n)) if _by_position(generator) else source(generator).permutation(n)
    return made(order, np.int64, **options)


@method()
def bernoulli(input: Operand, *, generator: Generator | None = None) -> Tensor:
    p = as_tensor(input)
    return (rand(p.shape, generator=generator) < p).astype(p.dtype)


@method()
def multinomial(
    input: Operand, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices along the last axis, drawn in proportion to the weights in `input`."""
    weights = as_tensor(input).detach()
    if not mode.tracer:
        values, least = values_of(weights), 1 if replacement else num_samples
        if not (np.isfinite(values) & (values >= 0)).all() or ((values > 0).sum(-1) < least).any():
            raise UsageError(f"multinomial needs finite weights from 0 up, with {least} or more above 0 in each row")
    if replacement or num_samples == 1:
        totals = cumsum(weights, -1)[..., None, :]
        draws = rand(*weights.shape[:-1], num_samples, 1, generator=generator, dtype=np.float64)
        return (totals <= draws * totals[..., -1:]).sum(-1)
    waits = -log(1 - rand(weights.shape, generator=generator))  # the first to arrive, of exponential clocks
    return argsort(where(weights > 0, waits / where(weights > 0, weights, 1), np.inf))[..., :num_samples]


@method("normal_")
def _normal(x: Tensor, mean: float = 0, std: float = 1, **options: Any) -> Tensor:
    return randn_like(x, **options) * std + mean


@method("uniform_")
def _within(x: Tensor, a: float = 0, b: float = 1, **options: Any) -> Tensor:
    return rand_like(x, **options) * (b - a) + a


@method("bernoulli_")
def _coin(x: Tensor, p: Operand = 0.5, **options: Any) -> Tensor:
    return rand(x.shape, **options) < p


@method("random_")
def _integers(x: Tensor, *bounds: int, **options: Any) -> Tensor:
    return randint_like(x, *bounds, **options)

"""The patterns that run on kernels. Each extends a chain that starts at one node, and writes the step for it.

A pattern returns None for a case that it does not cover; the node then runs in NumPy, as it does eagerly.
"""

import math
from collections.abc import Callable
from functools import partial

from tensorlite.compiler.chains import Chain
from tensorlite.compiler.convolutions import SPARE_BYTES, add_bias, convolution, pooling_windows
from tensorlite.compiler.steps import FAULT, Step
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.cpu.tuned import matrices, normalising, pointwise, pooling
from tensorlite.cpu.tuned.factors import Factors

Writer = Callable[[Step], None]
HALVING = {"kernel_size": (2, 2), "stride": (2, 2), "padding": (0, 0)}


def conv2d(chain: Chain) -> Writer | None:
    if chain.settings["dilation"] != (1, 1) or chain.settings["groups"] != 1:
        return None
    chain.then("add_bias")
    pooled = chain.then("max_pool2d", **HALVING) is not None
    return partial(convolution, stride=chain.settings["stride"], padding=chain.settings["padding"], pooled=pooled)


def linear(chain: Chain) -> Writer:
    (n, fan_in), (fan_out, _) = chain.shapes
    chain.then("add_bias")

    def write(step: Step) -> None:
        (x, w), (dx, dw) = step.x[:2], step.dx[:2]
        step.multiply_adds = n * fan_in * fan_out
        # yᵀ = w @ xᵀ: a shard is much cheaper to transpose than the weights.
        columns, results = step.forward.scratch(fan_in * n), step.forward.scratch(fan_out * n)
        step.forward(matrices.transpose, x, columns, 1, n, fan_in)
        step.forward(matrices.product, w, fan_in, 1, columns, n, results, n, fan_out, n, fan_in)
        step.forward(matrices.transpose, results, step.y, 1, fan_out, n)
        if dx:
            step.backward(matrices.product, step.dy, fan_out, 1, w, fan_in, dx, fan_in, n, fan_in, fan_out)
        if dw and step.may_factor and (factors := Factors(n, fan_out, fan_in)).worthwhile:
            step.factors = factors
            step.backward(matrices.transpose, step.dy, dw, 1, n, fan_out)
            step.backward.copy(x, dw.after(n * fan_out), step.specs[step.inputs[0]])
        elif dw:
            step.backward(matrices.product, step.dy, 1, fan_out, x, fan_in, dw, fan_in, fan_out, fan_in, n)
        add_bias(step, fan_out)

    return write


def max_pool2d(chain: Chain) -> Writer | None:
    size, stride, padding = (chain.settings[name] for name in HALVING)
    (n, channels, height, width), out = chain.shapes[0], (chain.shape[2], chain.shape[3])
    if math.prod(size) > 256:  # a winner is a byte
        return None

    def write(step: Step) -> None:
        windows = pooling_windows((height, width), channels, out, size, stride, padding)
        winners = step.save(step.size + SPARE_BYTES, "uint8")
        sizes = n, height * width * channels, math.prod(out), math.prod(size), channels
        step.forward(pooling.max_pool, step.x[0], windows, step.y, winners, *sizes)
        once_each = size == stride and (windows >= 0).sum() == height * width
        if not once_each:
            step.backward(pointwise.clear, step.dx[0], n * sizes[1])
        step.backward(pooling.max_pool_gradient, step.dx[0], windows, step.dy, winners, *sizes, not once_each)

    return write


def avg_pool2d(chain: Chain) -> Writer | None:
    size, stride, padding = (chain.settings[name] for name in HALVING)
    (n, channels, height, width), out = chain.shapes[0], (chain.shape[2], chain.shape[3])
    windows = pooling_windows((height, width), channels, out, size, stride, padding)
    sizes = n, height * width * channels, math.prod(out), math.prod(size), channels

    def write(step: Step) -> None:
        step.forward(pooling.average_pool, step.x[0], windows, step.y, *sizes, False)
        step.backward(pointwise.clear, step.dx[0], n * sizes[1])
        step.backward(pooling.average_pool, step.dx[0], windows, step.dy, *sizes, True)

    return write if windows.min() >= 0 else None


def batch_norm(chain: Chain) -> Writer | None:
    if len(chain.shape) not in (2, 4):
        return None
    channels, rows = chain.shape[1], math.prod(chain.shape) // chain.shape[1]
    running = [(node, i) for i, name in enumerate(["running_mean", "running_var"]) if (node := chain.beside(name))]
    sizes = rows, channels, chain.settings["eps"], chain.then("relu") is not None

    def write(step: Step) -> None:
        x, weight, bias, *old = step.x
        moments = step.save(2 * channels)
        operands = x, moments, moments.after(channels), weight, bias
        step.forward(normalising.measure, x, moments, step.forward.scratch(2 * channels), rows, channels)
        step.forward(normalising.normalise, *operands, step.y, *sizes)
        for (node, i), before in zip(running, old, strict=True):
            momentum, unbiased = node.settings["momentum"], rows / (rows - 1) if i else 1
            value = moments.after(i * channels)
            step.forward(
                normalising.blend, before, value, Place(node.output), channels, 1 - momentum, momentum * unbiased
            )
        gradients = (step.dx[i] or step.backward.scratch(math.prod(step.shapes[i])) for i in range(3))
        step.backward(normalising.normalise_gradients, *operands, step.dy, *gradients, *sizes)

    return write


def affine_norm(chain: Chain) -> Writer | None:
    if len(chain.shape) not in (2, 4) or chain.differentiated:
        return None
    channels = chain.shape[1]
    sizes = math.prod(chain.shape) // channels, channels, chain.settings["eps"], chain.then("relu") is not None
    return lambda step: step.forward(normalising.normalise, *step.x, step.y, *sizes)


def add(chain: Chain) -> Writer | None:
    if chain.shapes[0] != chain.shapes[1]:
        return None
    rectified = chain.then("relu") is not None

    def write(step: Step) -> None:
        step.forward(pointwise.add, *step.x, step.y, step.size, rectified)
        for dx in filter(None, step.dx):
            if rectified:
                step.backward(pointwise.relu_gradient, step.y, step.dy, dx, step.size)
            else:
                step.backward.copy(step.dy, dx, step.specs[step.outputs[0]])

    return write


def relu(chain: Chain) -> Writer:
    def write(step: Step) -> None:
        step.forward(pointwise.relu, step.x[0], step.y, step.size)
        step.backward(pointwise.relu_gradient, step.y, step.dy, step.dx[0], step.size)

    return write


def gelu(chain: Chain) -> Writer:
    def write(step: Step) -> None:
        step.forward(pointwise.gelu, step.x[0], step.y, step.size)
        step.backward(pointwise.gelu_gradient, step.x[0], step.dy, step.dx[0], step.size)

    return write


def _rows(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """A shape as it lies in memory: (n, pixels, channels)."""
    return (shape[0], shape[2] * shape[3], shape[1]) if len(shape) == 4 else (shape[0], 1, math.prod(shape[1:]))


def dropout(chain: Chain) -> Writer | None:
    site, p = chain.settings["site"], chain.settings["p"]

    def write(step: Step) -> None:
        mask = step.x[1], site, *_rows(step.shape), p, 1 / (1 - p)
        step.forward(pointwise.dropout, step.x[0], step.y, *mask)
        step.backward(pointwise.dropout, step.dy, step.dx[0], *mask)

    return write if chain.shape and p < 1 else None


def reshape(chain: Chain) -> Writer | None:
    def write(step: Step) -> None:
        for code, source, target, before, after in (
            (step.forward, step.x[0], step.y, step.shapes[0], step.shape),
            (step.backward, step.dy, step.dx[0] or Place(None), step.shape, step.shapes[0]),
        ):
            n, pixels, channels = _rows(before if len(before) == 4 else after if len(after) == 4 else (step.size,))
            if 1 in (pixels, channels):
                code.copy(source, target, step.specs[step.outputs[0]])
            else:
                code(
                    matrices.transpose,
                    source,
                    target,
                    n,
                    *((pixels, channels) if len(before) == 4 else (channels, pixels)),
                )

    return None if len(chain.shapes[0]) == len(chain.shape) == 4 else write


def mean(chain: Chain) -> Writer | None:
    shape = chain.shapes[0]
    if (len(shape), chain.settings["axis"]) not in [(1, (0,)), (4, (2, 3))]:
        return None
    n, rows, columns = _rows(shape) if len(shape) == 4 else (1, shape[0], 1)

    def write(step: Step) -> None:
        step.forward(pointwise.sum_rows, step.x[0], step.y, n, rows, columns, 1 / rows)
        step.backward(pointwise.spread_rows, step.dy, step.dx[0], n, rows, columns, 1 / rows)

    return write


def cross_entropy(chain: Chain) -> Writer:
    (n, classes), smoothing = chain.shapes[0], chain.settings["label_smoothing"]

    def write(step: Step) -> None:
        slopes = step.save(n * classes)
        step.forward(pointwise.cross_entropy, *step.x, step.y, slopes, FAULT, n, classes, smoothing)
        step.backward(pointwise.scale_rows, slopes, step.dy, step.dx[0], n, classes)

    return write


PATTERNS: dict[str, Callable[[Chain], Writer | None]] = {
    pattern.__name__: pattern
    for pattern in (
        *(conv2d, linear, max_pool2d, avg_pool2d, batch_norm, affine_norm),
        *(add, relu, gelu, dropout, reshape, mean, cross_entropy),
    )
}

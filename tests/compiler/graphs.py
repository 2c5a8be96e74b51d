"""Seeded random graphs of ops, on odd sizes."""

import math

import numpy as np

import tensorlite as tl
from tensorlite.nn import functional as F

SIZES = 1, 2, 3, 5, 6, 8, 16, 17, 35
UNARY = [
    tl.tanh,
    F.sigmoid,
    F.relu,
    F.gelu,
    F.softplus,
    tl.sin,
    tl.abs,
    lambda x: x * x,
    lambda x: F.leaky_relu(x, 0.2),
]
BINARY = [
    tl.add,
    tl.subtract,
    tl.multiply,
    tl.maximum,
    lambda a, b: a / (b * b + 1),
    lambda a, b: tl.where(a > 0.1, a, b),
]
REDUCING = [tl.sum, tl.mean, tl.max, tl.logsumexp, tl.var]


class RandomGraph:
    """Calling it applies the same ops again. `shapes` are those of the inputs that it takes."""

    def __init__(self, seed, length=9):
        self.seed, self.length, self.shapes = seed, length, []
        with np.errstate(all="ignore"):
            self.build(lambda shape: self.shapes.append(shape) or tl.Tensor(np.zeros(shape, np.float32)))

    def __call__(self, *inputs):
        given = iter(inputs)
        return self.build(lambda shape: next(given))

    def build(self, new_input):
        self.random, self.new = np.random.default_rng(self.seed), new_input
        values = [
            self.new(tuple(self.pick(SIZES[: 9 - ndim]) for ndim in [self.pick([1, 2, 3, 4, 4])] for _ in range(ndim)))
        ]
        kinds = [self.unary, self.binary, self.binary, self.reduce, self.normalise, self.transpose, self.reshape]
        kinds += [self.cut, self.join, self.pad, self.gather, self.product, self.image, self.image]
        while len(values) <= self.length:
            x = self.pick(values[-2:])
            if x.ndim and (y := self.pick(kinds)(x, values)) is not None and y.size < 20_000:
                values.append(y)
            elif not x.ndim:
                values.append(x * values[0])
        return tl.concatenate([value.flatten() for value in values[-3:]])

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def axis(self, x):
        return self.pick(range(x.ndim))

    def unary(self, x, values):
        return self.pick(UNARY)(x)

    def binary(self, x, values):
        alike = [y for y in values if y is not x and y.shape == x.shape]
        thin = tuple(self.pick([1, size]) for size in x.shape[self.axis(x) :])
        return self.pick(BINARY)(x, self.pick(alike) if alike else self.new(thin))

    def reduce(self, x, values):
        return self.pick(REDUCING)(x, tuple({self.axis(x), self.axis(x)}), keepdims=self.pick([False, True]))

    def normalise(self, x, values):
        if x.shape[-1] > 4 and self.pick([False, True]):
            return F.layer_norm(x, x.shape[-1], self.new(x.shape[-1:]), eps=0.1)
        return self.pick([F.softmax, F.log_softmax])(x, self.axis(x))

    def transpose(self, x, values):
        return x.transpose(self.random.permutation(x.ndim))

    def reshape(self, x, values):
        shape, left = [], x.size
        for _ in range(self.pick(range(4))):
            shape.append(self.pick([d for d in range(1, left + 1) if left % d == 0]))
            left //= shape[-1]
        return x.reshape(*shape, left)

    def cut(self, x, values):
        parts = lambda n: [slice(None), slice(n // 2, None), slice(None, None, 2), slice(None, None, -1), n - 1]  # noqa: E731
        return x[tuple(self.pick(parts(size)) for size in x.shape)]

    def join(self, x, values):
        parts = [x, self.pick([y for y in values if y.shape == x.shape]) * 2]
        return (
            tl.stack(parts, self.axis(x)) if x.ndim < 4 and self.pick([0, 1]) else tl.concatenate(parts, self.axis(x))
        )

    def pad(self, x, values):
        return tl.pad(x, self.random.integers(2, size=(x.ndim, 2)), self.pick(["constant", "edge", "wrap"]))

    def gather(self, x, values):
        size = x.shape[axis := self.axis(x)]
        return x[(*[slice(None)] * axis, self.random.integers(-size, size, self.pick([1, 4, 19])))]

    def product(self, x, values):
        if x.ndim > 1 and self.pick([0, 1, 1]):
            return self.pick([lambda: x @ x.swapaxes(-1, -2), lambda: x.swapaxes(-1, -2) @ x])() / math.sqrt(x.size)
        outputs = self.pick(SIZES)
        return F.linear(x, self.new((outputs, x.shape[-1])), self.new((outputs,))) / math.sqrt(x.shape[-1])

    def image(self, x, values):
        if x.ndim != 4 or x.size > 3000:
            return None
        channels, size, stride = x.shape[1], self.pick([1, 2, 3]), self.pick([1, 2])
        if (kind := self.pick(range(5))) < 2 and min(x.shape[2:]) >= size:
            return (F.max_pool2d, F.avg_pool2d)[kind](x, size, stride, size // 2, ceil_mode=self.pick([False, True]))
        if kind == 2 and x.size > 4 * channels:
            return F.relu(F.batch_norm(x, None, None, self.new((channels,)), self.new((channels,)), True, eps=0.1))
        groups, dilation = self.pick([d for d in range(1, channels + 1) if channels % d == 0]), self.pick([1, 2])
        weight = self.new((groups * self.pick([1, 2, 9]), channels // groups, size, size))
        return F.conv2d(x, weight, None, stride, dilation * (size // 2), dilation, groups) / math.sqrt(weight[0].size)

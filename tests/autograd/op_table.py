"""Every op beside its PyTorch twin. A case draws its inputs and settings from a seeded `Draw`.

Shapes include sizes 0 and 1, arrays are often not contiguous, and `ties=True` draws from a few whole numbers.
"""

import operator

import numpy as np

import tensorlite as tl
from tensorlite.nn import functional as F

CASES = {}


class Draw:
    def __init__(self, seed, dtype, smooth=False):
        self.generator, self.dtype, self.smooth = np.random.default_rng(seed), dtype, smooth

    def number(self, least, most):
        return int(self.generator.integers(least, most + 1))

    def flag(self):
        return bool(self.number(0, 1))

    def pair(self, least, most):
        return self.number(least, most), self.number(least, most)

    def size(self, least=0):
        return max(least, int(self.generator.choice([1, 2, 2, 3] if self.smooth else [0, 1, 1, 2, 2, 3, 3, 4, 5])))

    def shape(self, least_axes=0, least=0):
        return tuple(self.size(least) for _ in range(self.number(least_axes, max(3, least_axes))))

    def broadcastable(self, shape):
        return tuple(size if self.number(0, 2) else 1 for size in shape[self.number(0, len(shape)) :])

    def axis(self, ndim):
        return self.number(-ndim, ndim - 1)

    def axes(self, ndim):
        return tuple(int(a) - ndim * self.flag() for a in self.generator.permutation(ndim)[: self.number(1, ndim)])

    def integers(self, shape, least, most):
        return np.asarray(self.generator.integers(least, most + 1, shape))

    def floats(self, shape, low=-2.0, high=2.0, ties=False):
        values = np.asarray(self.generator.uniform(low, high, shape))
        values = np.asarray(np.round(values) if ties and not self.smooth else values, self.dtype)
        if values.ndim and self.flag():  # the same values, with gaps and in Fortran's order
            values = np.asfortranarray(np.repeat(values, 2, axis=0))[::2]
        return values


def case(function):
    CASES[function.__name__] = function
    return function


def unary(name, low=-2.0, high=2.0, ties=False, ours=tl):
    def twin(torch):
        return getattr(torch if ours is tl else torch.nn.functional, name)

    CASES[name] = lambda draw, torch: (getattr(ours, name), twin(torch), [draw.floats(draw.shape(), low, high, ties)])


def binary(name, low=-2.0, ties=False, function=None, twin=None):
    def make(draw, torch):
        shape = draw.shape()
        shapes = [shape, draw.broadcastable(shape)][:: 1 if draw.flag() else -1]
        inputs = [draw.floats(each, low, ties=ties) for each in shapes]
        return function or getattr(tl, name), function or getattr(torch, twin or name), inputs

    CASES[name] = make


def reduction(name, twin, least=0, ties=False, **ours):
    def make(draw, torch):
        shape, keep = draw.shape(1, least), draw.flag()
        axes = draw.axes(len(shape)) if draw.number(0, 3) else None
        options = {"correction": ours.get("ddof", 0)} if twin in ("var", "std") else {}
        return (
            lambda x: getattr(tl, name.split()[0])(x, axis=axes, keepdims=keep, **ours),
            lambda x: getattr(torch, twin)(x, dim=axes or tuple(range(len(shape))), keepdim=keep, **options),
            [draw.floats(shape, ties=ties)],
        )

    CASES[name] = make


def same(name, function, shapes=lambda draw: [draw.shape()], low=-2.0):
    """A case that is spelled alike in both libraries."""
    CASES[name] = lambda draw, torch: (function, function, [draw.floats(shape, low) for shape in shapes(draw)])


for name in ["negative", "exp", "expm1", "sin", "cos", "arctan", "sinh", "cosh", "tanh", "square"]:
    unary(name)
for name in ["log", "log1p", "sqrt"]:
    unary(name, low=0.2)
for name in ["tan", "arcsin", "arccos"]:
    unary(name, -0.9, 0.9)
for name in ["abs", "sign"]:
    unary(name, ties=True)
for name in ["relu", "leaky_relu"]:
    unary(name, ties=True, ours=F)
for name in ["gelu", "sigmoid", "softplus"]:
    unary(name, -9, 9, ours=F)
for name in ["add", "sub", "mul"]:
    binary(name, function=getattr(operator, name))
for name in ["truediv", "pow"]:
    binary(name, low=0.3, function=getattr(operator, name))
for name in ["lt", "le", "gt", "ge", "eq", "ne"]:
    binary(name, ties=True, function=getattr(operator, name))
binary("maximum", ties=True)
binary("minimum", ties=True)
binary("logic", function=lambda a, b: ((a > 0) & ~(b > 1)) | (a < -1))
binary("detach", function=lambda a, b: a * (a * b).detach())
reduction("sum", "sum")
reduction("mean", "mean")
reduction("max", "amax", least=1, ties=True)
reduction("min", "amin", least=1, ties=True)
reduction("logsumexp", "logsumexp")
reduction("var", "var", least=1)
reduction("var unbiased", "var", least=2, ddof=1)
reduction("std", "std", least=2)
same("numbers", lambda x: (1 - x) * 2.5 + 3 / x - x / 4 + 2**x + x**3 + x**-0.5 + x**0, low=0.3)
same("argmax", lambda x: x.argmax(-1) - x.argmin(0).sum(), lambda draw: [draw.shape(1, least=1)])
same("flatten", lambda x: x.flatten(1), lambda draw: [draw.shape(2)])
same("reshape", lambda x: x.reshape(-1, 2).reshape(2, -1), lambda draw: [(*draw.shape(least=1), 2)])
same("swapaxes", lambda x: x.swapaxes(0, -1), lambda draw: [draw.shape(1)])
same("squeeze", lambda x: x[None, ..., None].squeeze(), lambda draw: [draw.shape(1)])
same("slices", lambda x: x[1:, ..., None, ::2][:, -1], lambda draw: [draw.shape(3, least=1)])
same("boolean_index", lambda x: x[x > 0], lambda draw: [draw.shape()])
same("boolean_rows", lambda x: x[:, x.sum(0).sum(-1) > 0], lambda draw: [draw.shape(3)])


@case
def astype(draw, torch):
    other = "float64" if draw.dtype == np.float32 or draw.smooth else "float32"
    return lambda x: x.astype(other), lambda x: x.to(getattr(torch, other)), [draw.floats(draw.shape(), ties=True)]


@case
def power_at_zero(draw, torch):
    shape = draw.shape()
    return tl.power, torch.pow, [draw.floats(shape, 0.2, 2, ties=True), draw.floats(shape, 0, 3, ties=True)]


@case
def clip(draw, torch):
    bounds = [(-1, 1), (None, 0), (0.5, None)][draw.number(0, 2)]
    return lambda x: x.clip(*bounds), lambda x: x.clip(*bounds), [draw.floats(draw.shape(), ties=True)]


@case
def where(draw, torch):
    shape = draw.shape()
    return (
        tl.where,
        torch.where,
        [draw.integers(shape, 0, 1).astype(bool), *[draw.floats(draw.broadcastable(shape)) for _ in "ab"]],
    )


@case
def matmul(draw, torch):
    batch, inner = draw.shape()[:2], draw.size()
    left = (*batch, draw.size(), inner) if draw.number(0, 2) else (inner,)
    right = (*draw.broadcastable(batch), inner, draw.size()) if draw.number(0, 2) else (inner,)
    return operator.matmul, operator.matmul, [draw.floats(left), draw.floats(right)]


@case
def dot(draw, torch):
    left = draw.shape(1)
    inputs = [draw.floats(left), draw.floats((*draw.shape()[:1], left[-1], draw.size()))]
    return np.dot, lambda a, b: torch.tensordot(a, b, ([-1], [-2])), inputs


def einsum(subscripts):
    def make(draw, torch):
        sizes, batch = {label: draw.size() for label in "bijkl"}, draw.shape()[:2]
        terms = subscripts.partition("->")[0].replace("...", ".").split(",")
        shapes = [sum((draw.broadcastable(batch) if c == "." else (sizes[c],) for c in term), ()) for term in terms]
        inputs = [draw.floats(shape) for shape in shapes]
        return lambda *xs: tl.einsum(subscripts, *xs), lambda *xs: torch.einsum(subscripts, *xs), inputs

    CASES[f"einsum {subscripts}"] = make


for subscripts in [
    "ij,jk",
    "bij,bkj->kbi",
    "ii",
    "iij,j->ji",
    "i,j",
    "ji",
    "...ij,...jk",
    "i...,...->...",
    "ij,jk,kl->l",
    ",i",
]:
    einsum(subscripts)


@case
def transpose(draw, torch):
    shape = draw.shape()
    order = draw.generator.permutation(len(shape)).tolist()
    return lambda x: x.transpose(order), lambda x: x.permute(order), [draw.floats(shape)]


@case
def broadcast_to(draw, torch):
    shape = draw.shape()
    inputs = [draw.floats(draw.broadcastable(shape))]
    return lambda x: tl.broadcast_to(x, shape), lambda x: torch.broadcast_to(x, shape), inputs


@case
def concatenate(draw, torch):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    inputs = [
        draw.floats(tuple(np.where(np.arange(len(shape)) == axis % len(shape), draw.size(), shape))) for _ in "abc"
    ]
    return lambda *xs: tl.concatenate([*xs, xs[0]], axis), lambda *xs: torch.cat([*xs, xs[0]], axis), inputs


@case
def stack(draw, torch):
    shape = draw.shape()
    axis = draw.axis(len(shape) + 1)
    return lambda *xs: tl.stack(xs, axis), lambda *xs: torch.stack(xs, axis), [draw.floats(shape) for _ in "ab"]


@case
def split(draw, torch):
    cuts, inputs = [1, 1, 4] if draw.flag() else 3, [draw.floats((*draw.shape(), 6))]
    return lambda x: tl.split(x, cuts, axis=-1), lambda x: torch.tensor_split(x, cuts, -1), inputs


@case
def pad(draw, torch):
    shape = draw.shape(1)
    widths = [draw.pair(0, 2) for _ in shape]
    flat = sum(reversed(widths), ())
    return (
        lambda x: tl.pad(x, widths, constant_values=7),
        lambda x: torch.nn.functional.pad(x, flat, value=7),
        [draw.floats(shape)],
    )


@case
def pad_from_the_edges(draw, torch):
    ours, theirs = [("edge", "replicate"), ("reflect", "reflect"), ("wrap", "circular")][draw.number(0, 2)]
    widths, inputs = draw.pair(0, 2), [draw.floats((draw.size(1), draw.size(3)))]
    return lambda x: tl.pad(x, [(0, 0), widths], ours), lambda x: torch.nn.functional.pad(x, widths, theirs), inputs


@case
def integer_arrays(draw, torch):
    shape, picks = draw.shape(3, least=1), draw.shape(1)
    indices = [draw.integers(each, -size, size - 1) for each, size in [(picks, shape[0]), (picks[-1:], shape[2])]]
    return *[lambda x, i, j: (x[i], x[i, :, j], x[..., j])] * 2, [draw.floats(shape), *indices]


def network(name, make):
    """`make(draw)` gives the inputs and settings of a function of nn.functional."""

    def both(draw, torch):
        inputs, settings = make(draw)
        ours, twin = (getattr(library, name.split()[0]) for library in (F, torch.nn.functional))
        return lambda *xs: ours(*xs, **settings), lambda *xs: twin(*xs, **settings), inputs

    CASES[name] = both


def convolution(draw):
    groups, kernel, dilation = draw.number(1, 2), draw.pair(1, 3), draw.pair(1, 2)
    channels, filters = draw.number(1, 2), groups * draw.number(1, 2)
    image = [step * (size - 1) + draw.size(1) for size, step in zip(kernel, dilation, strict=True)]
    geometry = {"stride": draw.pair(1, 3), "padding": draw.pair(0, 2)} if draw.number(0, 3) else {"padding": "same"}
    shapes = [(draw.size(), groups * channels, *image), (filters, channels, *kernel), (filters,)][: draw.number(2, 3)]
    return [draw.floats(shape) for shape in shapes], {"dilation": dilation, "groups": groups, **geometry}


def pooling(draw):
    kernel = draw.pair(1, 3)
    shape = (*[draw.size()][: draw.number(0, 3)], draw.size(1), *[size + draw.size() for size in kernel])
    settings = {"stride": draw.pair(1, 3) if draw.flag() else None, "padding": [draw.number(0, k // 2) for k in kernel]}
    return [draw.floats(shape, ties=True)], {"kernel_size": kernel, "ceil_mode": draw.flag(), **settings}


def linear(draw):
    shape, outputs = draw.shape(1), draw.size()
    return [draw.floats(each) for each in [shape, (outputs, shape[-1]), (outputs,)][: draw.number(2, 3)]], {}


def some_reduction(draw):
    return {"reduction": ["mean", "sum", "none"][draw.number(0, 2)]}


def classification(draw, smoothing=True):
    batch, classes = draw.shape(0, least=1), draw.size(2)
    inputs = [draw.floats((*batch[:1], classes, *batch[1:]), -5, 5), draw.integers(batch, 0, classes - 1)]
    return inputs, some_reduction(draw) | ({"label_smoothing": 0.2} if smoothing and draw.flag() else {})


def weighted(name):
    def make(draw, torch):
        inputs, settings = classification(draw, smoothing=name == "cross_entropy")
        weight = draw.floats(inputs[0].shape[inputs[0].ndim > 1], 0.5).copy()
        inputs[1].flat[1::2] = settings["ignore_index"] = -100
        ours, twin = getattr(F, name), getattr(torch.nn.functional, name)
        return (
            lambda *xs: ours(*xs, weight, **settings),
            lambda *xs: twin(*xs, torch.tensor(weight), **settings),
            inputs,
        )

    CASES[f"{name} weighted"] = make


def two_alike(draw, shape):
    return [draw.floats(shape, -30, 30), draw.floats(shape, 0, 1)], some_reduction(draw)


def layer_norm(draw, torch):
    shape = (*draw.shape(1), draw.size(3))
    last = shape[-1:] if draw.flag() or not shape[-2] else shape[-2:]
    twins = [lambda x, *ws, f=f: f.layer_norm(x, last, *ws) for f in (F, torch.nn.functional)]
    return *twins, [draw.floats(each) for each in [shape, last, last][: draw.number(1, 3)]]


@case
def batch_norm(draw, torch):
    shape = (draw.size(4), *draw.shape(1, least=1))
    twins = [lambda x, *ws, f=f: f.batch_norm(x, None, None, *ws, training=True) for f in (F, torch.nn.functional)]
    return *twins, [draw.floats(each) for each in [shape, shape[1], shape[1]][: draw.number(1, 3)]]


@case
def batch_norm_in_eval_mode(draw, torch):
    shape = draw.shape(2, least=1)
    statistics = [draw.floats(shape[1], 0.5).copy() for _ in "mv"]
    return (
        lambda x, *ws: F.batch_norm(x, *statistics, *ws),
        lambda x, *ws: torch.nn.functional.batch_norm(x, *map(torch.tensor, statistics), *ws),
        [draw.floats(each) for each in (shape, shape[1], shape[1])],
    )


case(layer_norm)
weighted("cross_entropy")
weighted("nll_loss")
network("conv2d", convolution)
network("max_pool2d", pooling)
network("avg_pool2d", pooling)
network("adaptive_avg_pool2d", lambda draw: ([draw.floats(draw.shape(4, least=1))], {"output_size": draw.pair(1, 3)}))
network("linear", linear)
network("embedding", lambda draw: ([draw.integers(draw.shape(), 0, 3), draw.floats((4, draw.size(1)))], {}))
network("softmax", lambda draw: ([draw.floats(draw.shape(2), -9, 9)], {"dim": draw.axis(2)}))
network("log_softmax", lambda draw: ([draw.floats(draw.shape(2), -9, 9)], {"dim": draw.axis(2)}))
network("cross_entropy", classification)
network("cross_entropy with probabilities", lambda draw: two_alike(draw, draw.shape(1, least=1)))
network("nll_loss", lambda draw: classification(draw, smoothing=False))
network("mse_loss", lambda draw: two_alike(draw, draw.shape()))
network("binary_cross_entropy_with_logits", lambda draw: two_alike(draw, draw.shape()))

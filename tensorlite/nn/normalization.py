"""Batch norm, over every axis but the channels (axis 1); and layer norm, over the last axes of each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.inplace import update
from tensorlite.autograd.onnx import Graph
from tensorlite.autograd.precision import in_float64, pairwise_or_in_float64
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor, defaults
from tensorlite.axes import Shape, integers
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import fill, zero_parameter

# These take arrays in a forward, and tensors in a rule.


def _pooled(x: Any) -> Shape:
    """The axes that a channel's statistics are taken over."""
    return (0, *range(2, x.ndim))


def _by_channel(values: Any, x: Any) -> Any:
    return values.reshape(values.size, *[1] * (x.ndim - 2))


def _centred(x: Any, eps: float) -> tuple[Any, Any]:
    """x − mean, and 1 / deviation by channel."""
    centred = x - x.mean(_pooled(x), keepdims=True)
    return centred, ((centred * centred).mean(_pooled(x)) + eps) ** -0.5


def _scaled(centred: Any, inverse: Any, weight: Any, bias: Any) -> Any:
    return centred * _by_channel(weight * inverse, centred) + _by_channel(bias, centred)


def _batch_input_rule(g: Tensor, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    centred, inverse = _centred(x, eps)
    level, slope = -g.mean(_pooled(x)), -(g * centred).mean(_pooled(x)) * inverse * inverse
    return (centred * _by_channel(slope, x) + _by_channel(level, x) + g) * _by_channel(weight * inverse, x)


def _weight_gradient(g: Tensor, centred: Tensor, inverse: Tensor) -> Tensor:
    return (g * centred).sum(_pooled(g)) * inverse


def _centred_with(x: Any, mean: Any, var: Any, eps: float) -> tuple[Any, Any]:
    return x - _by_channel(mean, x), (var + eps) ** -0.5


def _onnx_batch_norm(w: Graph, x: str, weight: str, bias: str, eps: float) -> str:
    axes = w.constant([0, *range(2, len(w.shapes[x][0]))])
    mean = w.add("ReduceMean", x, axes)
    centred = w.add("Sub", x, mean)
    var = w.add("ReduceMean", w.add("Mul", centred, centred), axes, keepdims=0)
    return w.add("BatchNormalization", x, weight, bias, w.add("Squeeze", mean, axes), var, epsilon=float(eps))


def _onnx_affine_norm(w: Graph, x: str, mean: str, var: str, weight: str, bias: str, eps: float) -> str:
    return w.add("BatchNormalization", x, weight, bias, mean, var, epsilon=float(eps))


_batch_norm = Primitive(
    "batch_norm",
    in_float64(lambda x, weight, bias, eps: _scaled(*_centred(x, eps), weight, bias)),
    _batch_input_rule,
    lambda g, y, x, weight, bias, eps: _weight_gradient(g, *_centred(x, eps)),
    lambda g, y, x, weight, bias, eps: g.sum(_pooled(x)),
    shape=lambda x, weight, bias, eps: x,
    onnx=_onnx_batch_norm,
    mixes="batch",
    channels_last=True,
    backward_reads="inputs",
)
_affine_norm = Primitive(
    "affine_norm",
    lambda x, mean, var, weight, bias, eps: _scaled(*_centred_with(x, mean, var, eps), weight, bias),
    lambda g, y, x, mean, var, weight, bias, eps: g * _by_channel(weight * (var + eps) ** -0.5, x),
    None,
    None,
    lambda g, y, x, mean, var, weight, bias, eps: _weight_gradient(g, *_centred_with(x, mean, var, eps)),
    lambda g, y, x, mean, var, weight, bias, eps: g.sum(_pooled(x)),
    shape=lambda x, *channels, eps: x,
    onnx=_onnx_affine_norm,
    mixes="features",
    channels_last=True,
)
_running_mean = Primitive(
    "running_mean",
    in_float64(lambda x, old, momentum: (1 - momentum) * old + momentum * x.mean(_pooled(x))),
    shape=lambda x, old, momentum: old,
)
_running_var = Primitive(
    "running_var",
    in_float64(lambda x, old, momentum: (1 - momentum) * old + momentum * x.var(_pooled(x), ddof=1)),
    shape=lambda x, old, momentum: old,
)


def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (N, C, ...): while training by the batch's statistics, or else by the running ones.

    Training moves the running mean and (unbiased) variance towards the batch's, by the fraction `momentum`.
    """
    x = as_tensor(input)
    for given in (running_mean, running_var, weight, bias):
        if x.ndim < 2 or (given is not None and as_tensor(given).shape != x.shape[1:2]):
            channels = "C" if given is None else as_tensor(given).size
            raise ShapeError(f"this batch norm needs an input of shape (N, {channels}, ...), not {x.shape}")
    weight = np.ones(x.shape[1], x.dtype) if weight is None else weight
    bias = np.zeros(x.shape[1], x.dtype) if bias is None else bias
    if not training:
        if running_mean is None or running_var is None:
            raise UsageError("batch_norm needs running_mean and running_var, unless training=True")
        return _affine_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if x.size < 2 * x.shape[1]:
        raise ShapeError(f"batch norm needs two or more values a channel to train, and the input has shape {x.shape}")
    y = _batch_norm(x, weight, bias, eps=eps)
    for op, running in ((_running_mean, running_mean), (_running_var, running_var)):
        if running is not None:
            update(running, op(x, running, momentum=momentum))
    return y


def _spread(x: Any, axis: Shape, eps: float) -> tuple[Any, Any]:
    """x − mean, and 1 / deviation."""
    centred = x - x.mean(axis, keepdims=True)
    return centred, ((centred * centred).mean(axis, keepdims=True) + eps) ** -0.5


def _standardised_rule(g: Tensor, y: Tensor, x: Tensor, axis: Shape, eps: float) -> Tensor:
    return (g - g.mean(axis, keepdims=True) - y * (g * y).mean(axis, keepdims=True)) * _spread(x, axis, eps)[1]


def _onnx_standardised(w: Graph, x: str, axis: Shape, eps: float) -> str:
    centred = w.add("Sub", x, w.add("ReduceMean", x, axes := w.constant(axis)))
    return w.add(
        "Div", centred, w.add("Sqrt", w.add("Add", w.add("ReduceMean", w.add("Mul", centred, centred), axes), eps))
    )


_standardised = Primitive(
    "standardise",
    pairwise_or_in_float64(lambda x, axis, eps: np.multiply(*_spread(x, axis, eps))),
    _standardised_rule,
    shape=lambda x, axis, eps: x,
    onnx=_onnx_standardised,
    mixes="axis",
    floats=True,
)


def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes, which have `normalized_shape`, mean 0 and variance 1; then scale and shift."""
    x, shape = as_tensor(input), integers(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ShapeError(f"this layer norm needs an input whose shape ends in {shape}, not {x.shape}")
    y = _standardised(x, axis=tuple(range(x.ndim - len(shape), x.ndim)), eps=float(eps))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


class Affine(Module):
    """A norm's `weight`, which starts at 1, and its `bias`, which starts at 0."""

    def _add_weights(self, shape: Shape, weight: bool, bias: bool) -> None:
        self.weight, self.bias = (zero_parameter(*shape) if wanted else None for wanted in (weight, weight and bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill(1, self.weight)
        fill(0, self.bias)


class BatchNorm(Affine):
    """What BatchNorm1d and BatchNorm2d share."""

    layouts: dict[int, str]
    running_mean: Tensor | None = None
    running_var: Tensor | None = None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        if momentum is None or not 0 <= momentum <= 1:
            raise UsageError(f"batch norm's momentum must be from 0 to 1, not {momentum}")
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats, self.weight, self.bias = affine, track_running_stats, None, None
        if track_running_stats:
            self.register_buffer("running_mean", np.zeros(num_features, defaults.float))
            self.register_buffer("running_var", np.ones(num_features, defaults.float))
        self._add_weights((num_features,), affine, bias)

    def reset_running_stats(self) -> None:
        fill(0, self.running_mean)
        fill(1, self.running_var)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in self.layouts:
            raise ShapeError(f"{type(self).__name__} needs {' or '.join(self.layouts.values())}, not {x.shape}")
        running = (
            (None, None) if self.training and not self.track_running_stats else (self.running_mean, self.running_var)
        )
        by_batch = self.training or self.running_mean is None
        return batch_norm(x, *running, self.weight, self.bias, by_batch, self.momentum, self.eps)

    def extra_repr(self) -> str:
        return str(self.num_features)


class BatchNorm1d(BatchNorm):
    layouts = {2: "(N, C)", 3: "(N, C, L)"}  # noqa: RUF012


class BatchNorm2d(BatchNorm):
    layouts = {4: "(N, C, H, W)"}  # noqa: RUF012


class LayerNorm(Affine):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape, self.eps = integers(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self._add_weights(self.normalized_shape, elementwise_affine, bias)

    def forward(self, x: Operand) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return str(self.normalized_shape)

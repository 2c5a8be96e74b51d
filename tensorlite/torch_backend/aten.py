"""Which of our functions an ATen op is.

PyTorch's own functions and methods are generated from ATen's schemas, and ours take what those take. So an op goes by
its name to a method of Tensor or a function of `tl`. Only layers, and ops that Python spells otherwise, are listed.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorlite import nn
from tensorlite.api import eager as tl
from tensorlite.autograd import Tensor
from tensorlite.axes import along
from tensorlite.nn import functional as F

REDUCTIONS = "none", "mean", "sum"
LAYERS = (  # whose arguments are in the same order in `F`
    "linear", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "rms_norm", "scaled_dot_product_attention",
    "dropout", "gelu", "silu", "mish", "selu", "glu", "prelu", "relu6", "hardtanh", "hardswish", "hardsigmoid",
    "leaky_relu", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "pixel_shuffle", "pixel_unshuffle", "one_hot",
    "cosine_similarity",
)  # fmt: skip


def _only(condition: object) -> None:
    if not condition:
        raise NotImplementedError("these arguments")


def _convolution(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any,
    groups: int,
) -> Tensor:  # fmt: skip
    if transposed:
        return getattr(F, f"conv_transpose{x.ndim - 2}d")(x, weight, bias, stride, padding, extra, groups, dilation)
    return getattr(F, f"conv{x.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


def _max_pool(
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = (1,),
    ceil_mode: bool = False,
    *,
    axes: int,
) -> Tensor:
    _only(set(dilation) == {1})
    return getattr(F, f"max_pool{axes}d")(x, size, stride or size, padding, ceil_mode=ceil_mode)


def _avg_pool(x: Tensor, size: Any, stride: Any = (), *others: Any, axes: int) -> Tensor:
    return getattr(F, f"avg_pool{axes}d")(x, size, stride or size, *others)


def _embedding(
    weight: Tensor, indices: Tensor, padding: int = -1, scaled: bool = False, sparse: bool = False
) -> Tensor:
    _only(not scaled and not sparse)
    return F.embedding(indices, weight, None if padding < 0 else padding)


def _recurrent(
    kind: type, x: Tensor, first: Any, weights: Sequence[Tensor], biased: bool, layers: int, dropout: float,
    training: bool, bidirectional: bool, batch_first: bool, **options: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    layer = kind.on(weights, layers, biased, batch_first, dropout, bidirectional, **options)  # type: ignore[attr-defined]
    outputs, last = layer.train(training)(x, first)
    return outputs, *(last if isinstance(last, tuple) else [last])


def _classifying(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(
        x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignored: int = -100, *more: float
    ) -> Tensor:
        smoothing = dict(zip(["label_smoothing"], more, strict=False))
        return loss(x, target, weight, reduction=REDUCTIONS[reduction], ignore_index=ignored, **smoothing)

    return call


def _comparing(loss: Callable[..., Tensor], *names: str) -> Callable[..., Tensor]:
    """`names` are those of its arguments after the first two."""

    def call(x: Tensor, target: Tensor, *given: Any, **options: Any) -> Tensor:
        options |= zip(names, given, strict=False)
        return loss(x, target, **options | {"reduction": REDUCTIONS[options.get("reduction", 1)]})

    return call


def _resizing(mode: str) -> Callable[..., Tensor]:
    """For the forms that end in a list of factors."""

    def call(x: Tensor, size: Any, *given: Any) -> Tensor:
        *corners, factors = given
        _only(len(corners) == (mode != "nearest") and (size is None) == isinstance(factors, list))
        return F.interpolate(x, size, factors, mode, *corners)

    return call


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if part is None else part for part in indices)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    _only(not accumulate)
    (result := x.clone())[_key(indices)] = values
    return result


def _reducing(name: str) -> Callable[..., Tensor]:
    """In ATen an empty list is all axes."""
    return lambda x, dim=None, *given, **options: getattr(x, name)(None if dim == [] else dim, *given, **options)


OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(F, name) for name in LAYERS},
    **{name: _reducing(name) for name in ("sum", "mean", "amax", "amin", "logsumexp")},
    **{f"max_pool{axes}d": functools.partial(_max_pool, axes=axes) for axes in (1, 2)},
    **{f"avg_pool{axes}d": functools.partial(_avg_pool, axes=axes) for axes in (1, 2)},
    **{f"upsample_{mode}": _resizing(mode[:-2]) for mode in ("nearest1d", "nearest2d", "linear1d", "bilinear2d")},
    **dict.fromkeys(["_to_copy", "lift_fresh_copy", "lift_fresh"], lambda x, **options: x.clone()),
    **dict.fromkeys(["view", "_unsafe_view"], lambda x, shape: x.view(tuple(shape))),
    **{f"bitwise_{name}": getattr(operator, f"{name}_") for name in ("and", "or")},
    "where": tl.where,  # the method has another order
    "copy": lambda x, source, non_blocking=False: x.clone().copy_(source),
    "bitwise_not": operator.invert,
    "alias": lambda x: x[...],
    "to": lambda x, *given, copy=False, **options: x.clone() if copy or given[2:3] == (True,) else x,  # then it is cast
    "contiguous": lambda x: x.contiguous(),
    "scalar_tensor": tl.tensor,
    "rsub": lambda a, b, alpha=1: b - (a if alpha == 1 else a * alpha),
    "pow": operator.pow,
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[along(dim % x.ndim, slice(start, end, step))],
    "select": lambda x, dim, index: x[along(dim % x.ndim, index)],
    "split_with_sizes": Tensor.split,  # type: ignore[attr-defined]
    "index": lambda x, indices: x[_key(indices)],
    "index_put": _index_put,
    "numpy_T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "einsum": lambda equation, operands, path=None: tl.einsum(equation, *operands),
    "broadcast_tensors": lambda given: [x.expand(tl.Size(functools.reduce(operator.add, given).shape)) for x in given],
    "linalg_vector_norm": tl.linalg.vector_norm,
    "pad": lambda x, widths, mode="constant", value=None: F.pad(x, widths, mode, value or 0),
    "constant_pad_nd": lambda x, widths, value=0: F.pad(x, widths, value=value),
    "_softmax": lambda x, dim, half: x.softmax(dim),
    "_log_softmax": lambda x, dim, half: x.log_softmax(dim),
    "log_sigmoid": F.logsigmoid,
    "softplus": lambda x, beta=1, threshold=20: F.softplus(x, beta, threshold),
    "elu": lambda x, alpha=1, scale=1, input_scale=1: _only(scale == input_scale == 1) or F.elu(x, alpha),  # type: ignore[func-returns-value]
    "feature_dropout": F.dropout2d,
    "convolution": _convolution,
    "embedding": _embedding,
    "layer_norm": lambda *given: F.layer_norm(*given[:5]),
    "group_norm": lambda *given: F.group_norm(*given[:5]),
    "batch_norm": lambda x, weight, bias, mean, var, *given: F.batch_norm(x, mean, var, weight, bias, *given[:3]),
    "instance_norm": lambda x, weight, bias, mean, var, *given: F.instance_norm(x, mean, var, weight, bias, *given[:3]),
    "lstm": functools.partial(_recurrent, nn.LSTM),
    "gru": functools.partial(_recurrent, nn.GRU),
    **{f"rnn_{name}": functools.partial(_recurrent, nn.RNN, nonlinearity=name) for name in ("tanh", "relu")},
    "cross_entropy_loss": _classifying(F.cross_entropy),
    "nll_loss_nd": _classifying(F.nll_loss),
    **{loss.__name__: _comparing(loss, "reduction") for loss in (F.mse_loss, F.l1_loss)},
    "smooth_l1_loss": _comparing(F.smooth_l1_loss, "reduction", "beta"),
    "huber_loss": _comparing(F.huber_loss, "reduction", "delta"),
    "binary_cross_entropy": _comparing(F.binary_cross_entropy, "weight", "reduction"),
    "binary_cross_entropy_with_logits": _comparing(
        F.binary_cross_entropy_with_logits, "weight", "pos_weight", "reduction"
    ),
}


def function_for(name: str, first: Any) -> Callable[..., Any] | None:
    """`first` is the op's first argument."""
    if name in OPS:
        return OPS[name]
    if isinstance(first, Tensor) and callable(method := vars(Tensor).get(name)):
        return method
    if name.endswith("_") and not name.endswith("__") and (plain := function_for(name[:-1], first)):
        return lambda x, *given, **options: x._change(lambda old: plain(old, *given, **options))
    return function if callable(function := vars(tl).get(name)) else None

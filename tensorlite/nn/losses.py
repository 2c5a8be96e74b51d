"""Losses. Each takes `reduction`: "mean", "sum", or "none" for the loss of every sample."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.differentiation import leaves_of
from tensorlite.autograd.modes import mode
from tensorlite.autograd.onnx import Graph
from tensorlite.autograd.ops.activations import NEGLIGIBLE, log_softmax, log_softmax_forward, softmax, softplus
from tensorlite.autograd.ops.arithmetic import square
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.exponentials import log, onnx_log1p
from tensorlite.autograd.ops.indexing import check_indices
from tensorlite.autograd.primitive import Elementwise, Primitive, traits
from tensorlite.autograd.storage import current
from tensorlite.autograd.tensor import Operand, as_tensor, values_of
from tensorlite.axes import Shape
from tensorlite.errors import KEEPING_INTEGERS, ShapeError, UsageError
from tensorlite.nn.function_layer import FunctionLayer

LEAST_LOG = -100.0
IGNORED = -100  # the label that does not count, unless another is named


def _cross_entropy_forward(logits: np.ndarray, labels: np.ndarray, label_smoothing: float) -> np.ndarray:
    surprise = -log_softmax_forward(logits, axis=1)
    wanted = check_indices.forward(labels, logits.shape[1], "label")[:, None] == np.arange(logits.shape[1])
    losses = np.where(wanted, surprise, 0).sum(1)
    return (1 - label_smoothing) * losses + label_smoothing * surprise.mean(1) if label_smoothing else losses


def _cross_entropy_rule(g: Tensor, y: Tensor, logits: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
    wanted = (labels[:, None] == np.arange(logits.shape[1])).astype(logits.dtype)
    probabilities = softmax(logits, 1)
    if logits.dtype == np.float32:
        probabilities = where(probabilities < math.exp(NEGLIGIBLE), 0, probabilities)
    return g[:, None] * (probabilities - _smoothed(wanted, label_smoothing))


def _smoothed(probabilities: Tensor, amount: float) -> Tensor:
    return probabilities * (1 - amount) + amount / probabilities.shape[1] if amount else probabilities


_cross_entropy = Primitive(
    "cross_entropy",
    _cross_entropy_forward,
    _cross_entropy_rule,
    shape=lambda logits, labels, label_smoothing: labels,
    mixes="resized",
    backward_reads="saved",
)


def reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return losses.mean() if weights is None else losses.sum() / weights.sum()
    if reduction not in ("sum", "none"):
        raise UsageError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    return losses.sum() if reduction == "sum" else losses


def _as_rows(scores: Tensor) -> Tensor:
    """(C,), (N, C) or (N, C, ...) → (samples, C)."""
    if scores.ndim > 2:
        scores = scores.transpose(0, *range(2, scores.ndim), 1)
    return scores.reshape(math.prod(scores.shape[:-1]), scores.shape[-1])


def _check_labels(scores: Tensor, labels: Tensor) -> None:
    wanted = (*scores.shape[:1], *scores.shape[2:]) if scores.ndim > 1 else ()
    if not scores.ndim or labels.shape != wanted or labels.dtype.kind not in "iu":
        raise ShapeError(
            f"scores of shape {scores.shape} need integer labels of shape {wanted}, not {labels.dtype} {labels.shape}"
            + f"; {KEEPING_INTEGERS}" * (labels.dtype.kind == "f")
        )


def _ignored_among(labels: Tensor, ignore_index: int | None) -> int | None:
    """None if no label can be that one. The mean is then over all samples, which lets the trainer cut the batch."""
    if ignore_index is None or not mode.recordings:
        return ignore_index if ignore_index is not None and (values_of(labels) == ignore_index).any() else None
    source = current(labels)
    while (
        not hasattr(source, "all_counted")
        and source.inputs
        and (traits(source.op).view or traits(source.op).name == "astype")
    ):
        source = source.inputs[0]
    return (
        None if ignore_index == IGNORED and hasattr(source, "all_counted") and source.earlier is None else ignore_index
    )


def with_all_counted(loss: Callable[[Any, Any], Any], outputs: Any, targets: Any) -> Any:
    """Call a loss, knowing that no target is IGNORED."""
    for x in leaves_of(targets):
        if x.abstract:
            x.all_counted = True
    return loss(outputs, targets)


def _with_older_reduction(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Take `size_average=` and `reduce=`, which older scripts write in place of `reduction=`."""

    @functools.wraps(loss)
    def either(*given: Any, size_average: bool | None = None, reduce: bool | None = None, **options: Any) -> Tensor:
        if size_average is not None or reduce is not None:
            options["reduction"] = "none" if reduce is False else "sum" if size_average is False else "mean"
        return loss(*given, **options)

    older = [*inspect.signature(either, follow_wrapped=False).parameters.values()][1:3]
    either.__signature__ = inspect.Signature([*inspect.signature(loss).parameters.values(), *older])  # type: ignore[attr-defined]
    return either


def _weighted_nll(
    log_probabilities: Tensor, labels: Tensor, weight: Operand | None, ignored: int | None, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The weighted loss of each row of (samples, C), and its weight."""
    classes = log_probabilities.shape[1]
    weight = as_tensor(np.ones(classes) if weight is None else weight).astype(log_probabilities.dtype)
    if weight.shape != (classes,):
        raise ShapeError(f"{classes} classes need class weights of shape ({classes},), not {weight.shape}")
    counted = as_tensor(np.array(True)) if ignored is None else labels != ignored
    labels = check_indices(where(counted, labels, 0), count=classes, what="label")
    losses = -where(labels[:, None] == np.arange(classes), log_probabilities, 0).sum(1) * weight[labels]
    if smoothing:
        losses = losses * (1 - smoothing) - (log_probabilities * weight).mean(1) * smoothing
    return where(counted, losses, 0), where(counted, weight[labels], 0)


@_with_older_reduction
def nll_loss(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int | None = IGNORED,
    reduction: str = "mean",
) -> Tensor:
    """−input[target], for log-probabilities (N, C, ...) and integer labels (N, ...). `weight` (C,) is by class."""
    scores, labels = as_tensor(input), as_tensor(target)
    _check_labels(scores, labels)
    ignore_index = _ignored_among(labels, ignore_index)
    losses, weights = _weighted_nll(_as_rows(scores), labels.flatten(), weight, ignore_index, smoothing=0)
    return reduced(losses.reshape(labels.shape), reduction, None if weight is ignore_index is None else weights)


@_with_older_reduction
def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int | None = IGNORED,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The NLL of log_softmax(input). The target is integer labels (N, ...), or probabilities of the input's shape.

    `label_smoothing` is the share of each target that is spread evenly over all the classes.
    """
    logits, target, smoothing = as_tensor(input), as_tensor(target), float(label_smoothing)
    if not 0 <= smoothing <= 1:
        raise UsageError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    if logits.ndim and target.shape == logits.shape and target.dtype.kind == "f":
        terms = -log_softmax(_as_rows(logits), 1) * _smoothed(_as_rows(target), smoothing)
        losses = (terms if weight is None else terms * weight).sum(1)
        return reduced(losses.reshape((*logits.shape[:1], *logits.shape[2:]) if logits.ndim > 1 else ()), reduction)
    _check_labels(logits, target)
    rows, labels = _as_rows(logits), target.flatten().astype(np.int64)
    ignore_index = _ignored_among(target, ignore_index)
    if weight is not None:
        losses, weights = _weighted_nll(log_softmax(rows, 1), labels, weight, ignore_index, smoothing)
    elif ignore_index is None:
        losses, weights = _cross_entropy(rows, labels, label_smoothing=smoothing), None
    else:
        counted = labels != ignore_index
        losses = where(counted, _cross_entropy(rows, where(counted, labels, 0), label_smoothing=smoothing), 0)
        weights = counted.astype(losses.dtype)
    return reduced(losses.reshape(target.shape), reduction, weights)


def _unpadded(shape: Shape) -> list[int]:
    return list(itertools.dropwhile(lambda size: size == 1, shape))


def _alike(input: Operand, target: Operand) -> tuple[Tensor, Tensor]:
    x, target = as_tensor(input), as_tensor(target)
    if x.size == target.size and _unpadded(x.shape) == _unpadded(target.shape):
        x, target = (y.reshape(max(x.shape, target.shape, key=len)) for y in (x, target))
    if x.shape != target.shape:  # (N, 1) against (N,) would broadcast to (N, N), and train on nonsense
        raise ShapeError(f"this loss needs outputs and targets of one shape, not {x.shape} and {target.shape}")
    return x, target if target.dtype.kind == "f" else target.astype(x.dtype)


@_with_older_reduction
def mse_loss(input: Operand, target: Operand, *, reduction: str = "mean") -> Tensor:
    """(input − target)²."""
    x, target = _alike(input, target)
    return reduced(square(x - target), reduction)


@_with_older_reduction
def binary_cross_entropy_with_logits(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Operand | None = None,
) -> Tensor:
    """−weight (pos_weight t log σ(x) + (1 − t) log(1 − σ(x))), finite for logits of any size."""
    x, target = _alike(input, target)
    positive = target if pos_weight is None else target * pos_weight
    losses = positive * softplus(-x) + (1 - target) * softplus(x)
    return reduced(losses if weight is None else losses * weight, reduction)


@_with_older_reduction
def l1_loss(input: Operand, target: Operand, *, reduction: str = "mean") -> Tensor:
    x, target = _alike(input, target)
    return reduced(abs(x - target), reduction)


def huber_loss(input: Operand, target: Operand, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the square of an error below `delta`, and from there on a straight line."""
    x, target = _alike(input, target)
    error = abs(x - target)
    return reduced(where(error < delta, error * error * 0.5, (error - delta / 2) * delta), reduction)


@_with_older_reduction
def smooth_l1_loss(input: Operand, target: Operand, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    return huber_loss(input, target, reduction, beta) / beta if beta else l1_loss(input, target, reduction=reduction)


def _floored_log(p: Tensor) -> Tensor:
    return log(p).clip(LEAST_LOG)


def _within_0_and_1(x: np.ndarray, what: str) -> np.ndarray:
    """The check is written as one of an index, which kernels make too."""
    outside = (x < 0) | (x > 1)
    try:
        return np.where(np.ravel_multi_index((outside.astype(np.int64),), (1,)) == 0, x, 0)
    except ValueError:
        raise UsageError(f"binary_cross_entropy needs values from 0 to 1, but {what.format(x[outside][0])}") from None


def _bce_forward(p: np.ndarray, target: np.ndarray) -> np.ndarray:
    p = _within_0_and_1(p, "an input is {:g}; for logits, use binary_cross_entropy_with_logits")
    target = _within_0_and_1(target, "a target is {:g}; scale the targets, as by dividing pixels by 255")
    with np.errstate(divide="ignore"):
        return (target - 1) * np.maximum(np.log1p(-p), LEAST_LOG) - target * np.maximum(np.log(p), LEAST_LOG)


def _onnx_bce(w: Graph, p: str, target: str) -> str:
    yes, no = (w.add("Max", log, LEAST_LOG) for log in (w.add("Log", p), onnx_log1p(w, w.add("Neg", p))))
    return w.add("Sub", w.add("Mul", w.add("Sub", target, 1), no), w.add("Mul", target, yes))


_bce = Elementwise(  # an op, so that a probability of exactly 0 or 1 still has a finite gradient
    "binary_cross_entropy",
    _bce_forward,
    lambda g, y, p, target: g * (p - target) / (p * (1 - p)).clip(1e-12),
    lambda g, y, p, target: g * (_floored_log(1 - p) - _floored_log(p)),
    onnx=_onnx_bce,
)


@_with_older_reduction
def binary_cross_entropy(
    input: Operand, target: Operand, weight: Operand | None = None, *, reduction: str = "mean"
) -> Tensor:
    """−weight (t log p + (1 − t) log(1 − p)), for probabilities p. A logarithm counts as at least −100."""
    losses = _bce(*_alike(input, target))
    return reduced(losses if weight is None else losses * weight, reduction)


@_with_older_reduction
def kl_div(input: Operand, target: Operand, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """t (log t − input), for log-probabilities. The reduction "batchmean" divides the sum by the number of samples."""
    x, t = _alike(input, target)
    losses = t.exp() * (t - x) if log_target else t * (log(where(t == 0, 1, t)) - x)
    return losses.reshape(len(x), -1).sum(1).mean() if reduction == "batchmean" else reduced(losses, reduction)


class CrossEntropyLoss(FunctionLayer, function=cross_entropy, inputs=2):
    pass


class NLLLoss(FunctionLayer, function=nll_loss, inputs=2):
    pass


class MSELoss(FunctionLayer, function=mse_loss, inputs=2):
    pass


class BCEWithLogitsLoss(FunctionLayer, function=binary_cross_entropy_with_logits, inputs=2):
    pass


class L1Loss(FunctionLayer, function=l1_loss, inputs=2):
    pass


class HuberLoss(FunctionLayer, function=huber_loss, inputs=2):
    pass


class SmoothL1Loss(FunctionLayer, function=smooth_l1_loss, inputs=2):
    pass


class BCELoss(FunctionLayer, function=binary_cross_entropy, inputs=2):
    pass


class KLDivLoss(FunctionLayer, function=kl_div, inputs=2):
    pass

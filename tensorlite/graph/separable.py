"""Whether a loss is a mean over samples, so that the mean of its values on shards is its value on the whole batch.

This is proved from the loss's template, never guessed from values. A loss that is not proved to be such a mean is
computed on the whole batch, which is right for every loss and only slower.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from tensorlite.autograd import Tensor
from tensorlite.autograd.engine import Elementwise, Spec
from tensorlite.autograd.indexing import ARRAY
from tensorlite.graph.capture import trace
from tensorlite.graph.template import Node, Template

SIZES = 5, 7  # of the batches that are traced; whatever depends on the batch's size differs between the two
ALONG_AXES = {"sum", "mean", "max", "min", "logsumexp", "softmax", "log_softmax", "argmax", "argmin"}
LINEAR = {"add", "subtract", "negative", "astype", "identity", "reshape", "sum", "mean"}


class Kind(Enum):
    FIXED = auto()  # does not depend on the batch
    ROWS = auto()  # axis 0 goes through the samples, and each row depends on its own sample alone
    MEAN = auto()  # a mean over the samples, scaled and shifted by what is fixed
    MIXED = auto()


def is_mean_over_samples(loss: Callable[[Tensor, Tensor], Tensor], *one_sample: Spec) -> bool:
    """`one_sample` gives the outputs and the targets of a batch of one."""
    outlines = []
    for size in SIZES:
        try:
            traced = trace(loss, *(Spec((size * shape[0], *shape[1:]), dtype) for shape, dtype in one_sample))
        except Exception:  # it reads values, or takes no batch of this size; a real fault shows again when it is run
            return False
        outlines.append(_outline(traced.template, size))
    return outlines[0] is not None and outlines[0] == outlines[1]


def _outline(template: Template, size: int) -> list[Any] | None:
    """The template with the batch's size taken out of it, or None unless its output is a mean."""
    kinds = dict.fromkeys(template.specs, Kind.FIXED) | dict.fromkeys(template.inputs[:2], Kind.ROWS)
    kinds[template.inputs[2]] = Kind.MIXED  # the random key
    outline: list[Any] = [(value, array.shape, array.tobytes()) for value, array in template.constants.items()]
    for node in template.nodes:
        shape = template.specs[node.output].shape
        kind = _kind(node, [kinds[value] for value in node.inputs], template)
        if kind is Kind.MIXED or (kind is Kind.ROWS and (not shape or shape[0] % size)):
            return None
        kinds[node.output] = kind
        settings = None if node.op.name == "reshape" else repr(node.settings)
        outline.append((node.op, node.inputs, settings, (shape[0] // size, *shape[1:]) if kind is Kind.ROWS else shape))
    return outline if kinds[template.outputs[0]] in (Kind.MEAN, Kind.FIXED) else None


def _kind(node: Node, given: list[Kind], template: Template) -> Kind:
    name, kinds = node.op.name if node.op.built_in else "", set(given) - {Kind.FIXED}
    if not kinds:
        return Kind.FIXED
    if kinds == {Kind.MEAN}:
        scaled = (name == "multiply" and Kind.FIXED in given) or (name == "divide" and given[1] is Kind.FIXED)
        return Kind.MEAN if scaled or name in LINEAR else Kind.MIXED
    if kinds != {Kind.ROWS}:
        return Kind.MIXED
    if name in ALONG_AXES:
        axis, ndim = node.settings["axis"], len(template.specs[node.inputs[0]].shape)
        if axis is not None and all(one % ndim for one in (axis if isinstance(axis, tuple) else [axis])):
            return Kind.ROWS
        return Kind.MEAN if name == "mean" else Kind.MIXED
    return Kind.ROWS if _keeps_rows(name, node, given, template) else Kind.MIXED


def _keeps_rows(name: str, node: Node, given: list[Kind], template: Template) -> bool:
    if name and isinstance(node.op, Elementwise):  # unless broadcasting sets one sample against another
        shapes = [template.specs[value].shape for value, k in zip(node.inputs, given, strict=True) if k is Kind.ROWS]
        return all(len(shape) == len(template.specs[node.output].shape) for shape in shapes)
    if name == "index":
        key = node.settings["key"]
        if given == [Kind.FIXED, Kind.ROWS]:  # a table, looked up by label
            return len(key) == 1 and key[0] is ARRAY
        sliced = all(isinstance(part, (slice, int, type(None), type(...))) for part in key)
        return sliced and key[:1] == (slice(None),)
    if name == "transpose":
        return node.settings["axes"][0] == 0
    return name in ("reshape", "check_indices") or (name == "cross_entropy" and Kind.FIXED not in given)

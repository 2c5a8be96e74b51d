"""`vmap`: a function of one sample is captured, and its template is applied with a batch axis in front.

Most ops take that axis as they are, with their settings shifted by one. Any other is applied sample by sample.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.differentiation import leaves_of, map_nested
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.joining import stack
from tensorlite.autograd.ops.shapes import broadcast_to, expand_dims, moveaxis
from tensorlite.autograd.primitive import Elementwise, traits
from tensorlite.autograd.tensor import Constant, Spec
from tensorlite.errors import ShapeError, UsageError
from tensorlite.graph.capture import Tape
from tensorlite.graph.context import next_draw
from tensorlite.graph.template import Node, Template

__all__ = ["vmap"]


def vmap(
    function: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error"
) -> Callable[..., Any]:
    """`function`, mapped over an axis of its arguments, which may be nested. An entry of `in_dims` is None for no axis.

    If it draws random numbers, `randomness` must say whether the samples get the "same" or "different" ones.
    """

    @functools.wraps(function, updated=())
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        given, axes = leaves_of(arguments), _spread(in_dims, arguments)
        batches = [moveaxis(x, axis, 0) for x, axis in zip(given, axes, strict=True) if axis is not None]
        if len(sizes := {len(x) for x in batches}) != 1:
            raise ShapeError(f"vmap needs mapped axes of one size, not {sorted(sizes)}")
        (size,), returned = sizes, []

        def of_sample(*samples: Tensor) -> list[Any]:
            remaining = iter(samples)
            own = iter([x if axis is None else next(remaining) for x, axis in zip(given, axes, strict=True)])
            returned.append(function(*map_nested(lambda x: next(own), arguments), **keywords))
            return leaves_of(returned)

        with mode.set("fusing", False):
            traced = Tape(of_sample, *(Spec(x.shape[1:], x.dtype) for x in batches)).trace()
        if traced.updated:
            raise UsageError("a function under vmap cannot change a buffer or another outside tensor; call .eval()")
        template, key = traced.template, traced.template.inputs[len(batches)]
        draws = any(key in node.inputs for node in template.nodes)
        if draws and randomness not in ("same", "different"):
            raise UsageError('this function draws random numbers; give vmap randomness="same" or "different"')
        each = draws and randomness == "different"
        keys = stack([_key(sample) for sample in range(size)]) if each else _key(0) if draws else Constant([0, 0])
        results = _apply(template, [*batches, keys, *traced.free], {*template.inputs[: len(batches) + each]}, size)
        moved = (moveaxis(y, 0, axis) for y, axis in zip(results, _spread(out_dims, returned[0]), strict=True))
        return map_nested(lambda y: next(moved), returned[0])

    return mapped


def _key(sample: int) -> Tensor:
    key, site = next_draw()
    return key + np.array([site, 0])  # within a shard, all draws have one key and differ by their site


def _spread(axes: Any, nest: Any) -> list[Any]:
    """An axis for each leaf, from one for all of them or one for each part."""
    if not isinstance(axes, (tuple, list, dict)):
        return [axes] * len(leaves_of(nest))
    if not isinstance(nest, (tuple, list, dict)) or len(axes) != len(nest):
        raise UsageError(f"vmap's axes {axes} must have one entry for each argument or result")
    names = nest if isinstance(nest, dict) else range(len(nest))
    return [axis for name in names for axis in _spread(axes[name], nest[name])]


def _apply(template: Template, inputs: Sequence[Tensor], batched: set[int], size: int) -> list[Tensor]:
    values: dict[int, Tensor] = {value: Constant(array) for value, array in template.constants.items()}
    values |= zip(template.inputs, inputs, strict=True)
    for node in template.nodes:
        operands, flags = [values[value] for value in node.inputs], [value in batched for value in node.inputs]
        if any(flags):
            values[node.output] = _batched(node, operands, flags, (size, *template.specs[node.output].shape))
            batched.add(node.output)
        else:
            values[node.output] = node.op(*operands, **node.settings)
    return [values[y] if y in batched else broadcast_to(values[y], (size, *values[y].shape)) for y in template.outputs]


def _batched(node: Node, operands: list[Tensor], flags: list[bool], shape: tuple[int, ...]) -> Tensor:
    op, known, settings, size = node.op, traits(node.op), node.settings, shape[0]
    pairs = list(zip(operands, flags, strict=True))
    if isinstance(op, Elementwise) or known.name in ("matmul", "solve", "broadcast_to", "check_indices"):
        aligned = [expand_dims(x, range(1, 1 + len(shape) - x.ndim)) if flag else x for x, flag in pairs]
        return op(*aligned, **settings | ({"shape": shape} if "shape" in settings else {}))
    if known.name == "reshape":
        return operands[0].reshape(shape)
    if known.name == "transpose":
        return op(*operands, axes=(0, *(axis + 1 for axis in settings["axes"])))
    if known.view and known.view.applies and known.view.applies(*operands, **settings):  # a slice
        return op(*operands, key=(slice(None), *settings["key"]))
    if known is op and (axis := settings.get("axis")) is not None:
        shifted = tuple(at + 1 for at in axis) if isinstance(axis, tuple) else axis + (axis >= 0)
        return op(
            *(x if flag else broadcast_to(x, (size, *x.shape)) for x, flag in pairs), **settings | {"axis": shifted}
        )
    by_rows = known.mixes == "features" or known.name in ("linear", "add_bias")
    if by_rows and not any(flags[1:]):
        return op(operands[0].flatten(0, 1), *operands[1:], **settings).reshape(shape)
    return stack([op(*(x[at] if flag else x for x, flag in pairs), **settings) for at in range(size)])

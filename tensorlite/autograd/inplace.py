"""Changing a tensor: `+=` and its kin, item assignment, and the methods that end in an underscore.

Where no gradient is at stake, the last two write to memory. Otherwise the tensor becomes the result of an op, and what
read it before goes on remembering its earlier version, so that no value which a gradient needs is lost.
"""

import functools
import inspect
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import versions
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.dtypes import clone, detach, identity
from tensorlite.autograd.ops.indexing import gather_op, put
from tensorlite.autograd.ops.shapes import broadcast_op, broadcast_to
from tensorlite.autograd.primitive import method, set_method
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor
from tensorlite.autograd.versions import is_view
from tensorlite.errors import CaptureError, ShapeError, UsageError


@method("_augment")
def augment(x: Tensor, result: Tensor) -> Tensor:
    """What `x += ...` leaves in `x`, given the `result` of `x + ...`."""
    if x.inputs or (x.op and not x.requires_grad) or x.role in ("placeholder", "number"):  # nobody's state
        return result
    trained = x.requires_grad or x.role == "parameter"
    if mode.grad_enabled and trained and not x.op:  # the arguments that `grad` passes on have an op
        warnings.warn(
            "outside `with tl.no_grad():`, an operator such as -= makes a new tensor and leaves the parameter as it "
            "was; update it inside such a block, or write `x = x - ...` if a new tensor is meant",
            stacklevel=3,
        )
    if mode.grad_enabled or not mode.updating:
        return result
    if mode.tracer or mode.pure:
        if trained:
            raise UsageError(
                "a forward pass that is captured or trained by tl.fit cannot change a parameter in place; "
                "keep such state in a buffer, or change it between the steps of a loop of your own"
            )
        return result
    if trained or x.role:
        if result.shape != x.shape or not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise ShapeError(f"a tensor of {x.dtype} {x.shape} cannot be updated with {result.dtype} {result.shape}")
        versions.assign(x, result.data)
    elif result.shape == x.shape and result.dtype.kind == x.dtype.kind:
        x.data = result.data.astype(x.dtype, copy=False)  # the array that it was made from is the user's
        versions.note(x.data)
    else:
        return result
    return x


def _keeps_history(*tensors: Tensor) -> bool:
    return bool(mode.tracer or mode.recordings or (mode.grad_enabled and any(x.requires_grad for x in tensors)))


def _write(x: Tensor, key: Any, values: Tensor) -> None:
    if mode.pure and x.op is None:
        raise _not_its_own()
    x.data[key] = values.data
    versions.note(x.data if x.role else versions.owner(x.data))  # a view may be gone before anyone asks


def _not_its_own() -> CaptureError:
    return CaptureError(
        "a forward pass that is captured or trained by tl.fit can change in place only what it has computed; "
        "clone() an argument first, and give a buffer its new value with `self.name = ...`"
    )


@method("__setitem__")
def assign(x: Tensor, key: Any, value: Operand) -> None:
    """`x[key] = value`."""
    if _keeps_history(x, values := as_tensor(value)):
        change(x, lambda old: put(old, key, values))
    else:
        parts = key if isinstance(key, tuple) else (key,)
        _write(x, tuple(part.data if isinstance(part, Tensor) else part for part in parts), values)


def change(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Make `x` hold `function(x)`."""
    result = function(x)
    if result.shape != x.shape or not np.can_cast(result.dtype, x.dtype, "same_kind"):
        raise ShapeError(f"a tensor of {x.dtype} {x.shape} cannot be updated with {result.dtype} {result.shape}")
    if not _keeps_history(x, result) or (x.op is None and not mode.tracer and not mode.grad_enabled):
        _write(x, ..., result)
    elif result is not x:
        _write_through(x, clone(result.astype(x.dtype)))
    return x


def offering_inplace(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Honour a function's `inplace` argument, where its input is the result of an op and no view."""
    position = list(inspect.signature(function).parameters).index("inplace") - 1

    @functools.wraps(function)
    def offering(input: Operand, *given: Any, **options: Any) -> Tensor:
        result, x = function(input, *given, **options), input
        if not options.get("inplace", any(given[position:])) or not isinstance(x, Tensor) or result is x:
            return result
        if x.op in (None, identity) or is_view(x) or x.requires_grad != result.requires_grad:
            return result
        if not _keeps_history(x):
            return change(x, lambda old: result)
        if type(x) is type(result):
            _become(x, result)
            return x
        return result

    return offering


def _write_through(x: Tensor, result: Tensor) -> None:
    """A change to a view is a change to the tensor that it shows, of which the view is then taken again."""
    if x.op is not None and is_view(x):
        if (
            x.op in (broadcast_op, detach)
            or not x.inputs
            or any(y.serial > x.serial for y in x.inputs)
            or id(x.inputs[0]) in versions.superseded
        ):
            raise UsageError("no gradient can pass through a change to this view; write `x[i, j] = ...`, or clone() it")
        (base,), op, settings = x.inputs, x.op, x.settings
        if op is gather_op:
            _write_through(base, put(base, settings["key"], result))
        else:  # the rule of a reshape or a transpose undoes it
            _write_through(base, clone(op.gradient(0, result, x, x.inputs, settings)))
        result = op(base, **settings)
    _become(x, result)


def _reshape_in_place(x: Tensor, result: Tensor) -> Tensor:
    if not _keeps_history(x) and (x.op or not mode.pure):
        x.data = result.data
        versions.note(x.data)
    elif result is not x:
        _become(x, clone(result))
    return x


def _become(x: Tensor, result: Tensor) -> None:
    """Turn `x` into `result`, which nothing else refers to."""
    if (mode.tracer or mode.pure) and (x.op is None or type(x) is not type(result)):
        raise _not_its_own()
    if x.role in ("parameter", "buffer") or (x.requires_grad and (not x.inputs or x.op is identity)):
        raise UsageError("a parameter, a buffer or a tensor to differentiate by can change in place only under no_grad")
    if x.requires_grad and not mode.grad_enabled:
        raise CaptureError("a change under no_grad to a tensor that has a gradient cannot be captured")
    old = _copy_fields(x, object.__new__(type(x)))
    _copy_fields(result, x).earlier = old
    x.serial = next(versions.clock)
    x.inputs = tuple([old if one is x else one for one in x.inputs])
    versions.superseded[id(old)] = x.serial
    weakref.finalize(old, versions.superseded.pop, id(old), None)
    for recording in mode.recordings:
        recording[:] = [old if y is x else x if y is result else y for y in recording]
        for y in recording:
            if y is not x and any(one is x for one in y.inputs):
                y.inputs = tuple([old if one is x else one for one in y.inputs])


def _copy_fields(source: Tensor, target: Tensor) -> Tensor:
    own = ("shape", "dtype", "line", "pickled") if source.role in ("placeholder", "number") else ("data",)
    for name in (*own, "earlier", "grad", "inputs", "op", "requires_grad", "serial", "settings"):
        setattr(target, name, getattr(source, name, None))
    return target


@method("copy_ fill_")
def _copy(x: Tensor, src: Operand) -> Tensor:
    return clone(broadcast_to(as_tensor(src).astype(x.dtype), x.shape))


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    if x.requires_grad != requires_grad and not mode.tracer:
        if x.dtype.kind != "f" or x.inputs:
            raise UsageError("only a tensor of floats without a history can change requires_grad; detach() it first")
        x.requires_grad, x.op = requires_grad, None
    return x


set_method("_change", change)
set_method("requires_grad_", requires_grad_)
set_method("zero_", lambda x: x.fill_(0))
set_method("unsqueeze_", lambda x, dim: _reshape_in_place(x, x.unsqueeze(dim)))
set_method("squeeze_", lambda x, dim=None: _reshape_in_place(x, x.squeeze(dim)))
set_method("contiguous", lambda x: clone(x) if is_view(x) else x)

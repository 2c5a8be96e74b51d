"""Changing a tensor: `+=` and its kin, item assignment, `inplace=True`, and the methods that end in an underscore.

There is one rule, `change`: the tensor gets the new values, and they are seen through all that shares its storage.
Where no gradient is at stake they are written to memory. Otherwise the root of its views becomes the result of an op,
and what read it before goes on remembering the earlier version, so that no value which a gradient needs is lost.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd.modes import enable_grad, mode, no_grad
from tensorlite.autograd.ops.dtypes import clone, detach_op, identity, overwrite
from tensorlite.autograd.ops.indexing import gather_op, numpy_keys, put
from tensorlite.autograd.ops.shapes import broadcast_to
from tensorlite.autograd.pins import is_private
from tensorlite.autograd.primitive import method, set_method
from tensorlite.autograd.promotion import KINDS
from tensorlite.autograd.storage import (
    View,
    Writes,
    assign,
    become,
    current,
    expose,
    hold,
    is_lazy,
    is_variable,
    lineage,
    note_rebinding,
    note_write,
    storage_of,
)
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor, read, values_of, wrap
from tensorlite.errors import CaptureError, ShapeError, UsageError


@method("_change")
def change(handle: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Make a tensor hold `function(it)`, and return it."""
    result = function(x := current(handle))
    if result is x:
        return handle
    if result.shape != x.shape or KINDS[result.dtype.kind] > KINDS[x.dtype.kind]:
        raise ShapeError(
            f"a tensor of {x.dtype} {x.shape} cannot be changed in place to {result.dtype} {result.shape}; "
            "write `x = x + y` for `x += y`, and so on"
        )
    if x.storage is not None and x.storage.refusal:
        raise UsageError(x.storage.refusal)
    result, family = result.astype(x.dtype), lineage(x)
    if result.storage is not None or result.op is None or result.op.may_alias:  # another's
        result = clone(result)
    if mode.grad_enabled and (result.requires_grad or x.requires_grad):
        _change_with_gradient(family, result)
    elif _is_virtual(family[-1]):
        with no_grad():
            values = _put_back(family, result)
        with enable_grad():
            _rebind(family, overwrite(family[-1], values) if family[-1].requires_grad else values)
    else:
        _write(family, result)
    return handle


def update(statistic: Operand, values: Tensor) -> None:
    """Give a buffer, or an array in its place, new values of its own shape, with no gradient."""
    x = statistic if isinstance(statistic, Tensor) else Tensor(statistic, False)
    if x.role == "buffer" and not (mode.scope or mode.recordings):
        return _write([x], values.astype(x.dtype)) if is_lazy(values) else assign(x, values_of(values))
    with no_grad():
        change(x, lambda old: values)


def _is_virtual(root: Tensor) -> bool:
    """True if a change must be an op even without a gradient: in a trace, a recording, or a shard's pass."""
    recorded = mode.recordings and not (root.role or is_variable(root))
    return bool(mode.tracer or recorded or (mode.scope and mode.scope.is_outside(root)))


def _put_back(family: list[Tensor], values: Tensor) -> Tensor:
    """The root's values, once the first of the family has these."""
    for view in family[:-1]:
        base = view.base
        values = base.op.view.put_back(base.parent.reshape(base.shape), values, **base.settings)
        values = values.reshape(base.parent.shape)
    return values


def _may_be_replaced(root: Tensor) -> bool:
    """True if nothing else shows its values, so that new ones need not go to the same memory, nor be computed yet."""
    if root.requires_grad:
        return False
    return root.storage is None or (not root.storage.exposed if is_lazy(root) else is_private(root))


def _write(family: list[Tensor], result: Tensor) -> None:
    x, root = family[0], family[-1]
    if _may_be_replaced(root) and (x.storage is None or is_lazy(result)):
        with no_grad():
            hold(root, _put_back(family, result)._values)
        note_write(root)
        storage_of(root).borrowed = False
        return
    storage_of(x)
    read(result)
    if x.storage.borrowed or not root.array.flags.writeable:
        root.array, x.storage.borrowed = root.array.copy("K"), False
    if x.array.flags.writeable and np.may_share_memory(x.array, root.array):
        x.array[...] = read(result)
    else:  # a kernel's layout made this view a copy
        with no_grad():
            root.array[...] = _put_back(family, result).array
    note_write(root)


def _change_with_gradient(family: list[Tensor], result: Tensor) -> None:
    cut = next((at for at, x in enumerate(family[:-1]) if x.base.op is detach_op), None)
    own = family if cut is None else family[: cut + 1]
    if any(x.op is not identity and is_variable(x) and not x.abstract for x in own):
        raise UsageError(
            "a parameter or another leaf that requires a gradient can be changed in place only under "
            "`with tl.no_grad():`, or through its `.data`; or write `x = x + y` for a new tensor"
        )
    values = _put_back(own, result)
    if mode.scope:
        mode.scope.with_gradient.update(x for x in (own[-1], *mode.scope.proxies) if current(x) is own[-1])
    if cut is None:
        return _rebind(own, values)
    detached, outside = own[-1], mode.scope and mode.scope.is_outside(family[-1])
    with no_grad():  # what was detached gets a history of its own, and its parent the values alone
        change(detached.base.parent, lambda old: detach_op(values).reshape(old.shape))
    if outside:  # it would be taken from the proxy each time
        detached.base = None
    become(current(detached), clone(values))
    note_rebinding(detached)
    if detached.base:
        detached.base.seen = detached.storage.changed


def _rebind(family: list[Tensor], values: Tensor) -> None:
    x, root = family[0], family[-1]
    if mode.scope and mode.scope.is_outside(root):
        with enable_grad():
            mode.scope.proxies[root] = values if values.storage is None else clone(values)
        return
    storage = root.storage
    exposed = storage and storage.exposed and not storage.borrowed and not root.abstract and root.array.flags.writeable
    if exposed:  # what read `x` keeps a copy
        memory, writes, kept = root.array, root.writes, (x.array.copy("K"), Writes(x.writes.last))
    become(root, values)
    if exposed:
        memory[...], root.array, root.writes = root.array, memory, writes
        note_write(root)
        writes.last = root.serial
    if storage:
        storage.borrowed = False
        note_rebinding(root)
    if exposed:
        current(x).earlier.array, x.earlier.writes = kept


@method("__setitem__")
def set_item(handle: Tensor, key: Any, value: Operand) -> None:
    """`x[key] = value`."""
    x, values = current(handle), current(as_tensor(value))
    if (base := values.base) and base.parent is x and base.op is gather_op and _is_same(key, base.settings["key"]):
        return  # the second half of `x[key] += ...`
    storage = storage_of(x)
    at_stake = mode.grad_enabled and (x.requires_grad or values.requires_grad)
    indirect = (
        at_stake
        or (is_lazy(x) and not storage.exposed)
        or storage.refusal
        or storage.borrowed
        or _is_virtual(root := lineage(x)[-1])
    )
    if indirect or not x.array.flags.writeable or not np.may_share_memory(x.array, root.array):
        change(handle, lambda old: put(old, key, values))
    else:  # without a copy of all of `x`
        first, rest = numpy_keys(key)
        x.array[first][rest] = values.array
        note_write(root)


def _is_same(key: Any, parts: tuple[Any, ...]) -> bool:
    given = key if isinstance(key, tuple) else (key,)
    return all(part is None or part is ... or type(part) in (int, slice) for part in given) and given == parts


def offering_inplace(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Honour a function's `inplace` argument."""
    position = list(inspect.signature(function).parameters).index("inplace") - 1

    @functools.wraps(function)
    def offering(input: Operand, *given: Any, **options: Any) -> Tensor:
        if options.get("inplace", any(given[position:])) and isinstance(input, Tensor):
            return change(input, lambda x: function(x, *given, **options))
        return function(input, *given, **options)

    return offering


@method("copy_")
def _copy(x: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    if x.requires_grad and mode.grad_enabled:
        return put(x, ..., src)
    return clone(broadcast_to(as_tensor(src).astype(x.dtype), x.shape))


def _reshape_in_place(x: Tensor, reshape: Callable[[Tensor], Tensor]) -> Tensor:
    if (result := reshape(x)).shape == x.shape:
        return x
    if current(x) is not x or (mode.scope and mode.scope.is_outside(x) and x.base is None):
        raise CaptureError("a captured pass cannot change the shape of an argument or a buffer in place")
    if mode.grad_enabled and is_variable(x) and x.op is not identity:
        raise UsageError("a leaf that requires a gradient can change its shape only under `with tl.no_grad():`")
    base, writes = x.base, x.writes
    become(x, result)
    x.writes = writes or x.writes
    if base is not None:  # it is now a view of the view that it was
        x.earlier.base, x.base = base, View(x.earlier, result.op, {"shape": tuple(x.shape)})
    if not result.serial:
        x.op, x.requires_grad = x.earlier.op, x.earlier.requires_grad
    return x


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    if current(x).requires_grad == requires_grad or (mode.tracer and not (x.abstract and requires_grad)):
        return x
    if x.dtype.kind != "f" or (x.requires_grad and x.inputs):
        raise UsageError("only a tensor of floats without a history can change requires_grad; detach() it first")
    x.requires_grad = requires_grad
    if not x.abstract:
        read(x)
        x.op, x.inputs = None, ()
        expose(x)
    return x


def detach_(x: Tensor) -> Tensor:
    if x.abstract and x.op:
        become(x, detach_op(x))
    elif not mode.tracer:
        expose(current(x))
        if x.inputs:  # whoever read it keeps its history
            become(x, wrap(x.array))
            x.writes = x.earlier.writes
        x.requires_grad, x.op, x.base = False, None, None
    return x


def _data(x: Tensor) -> Tensor:
    """As `detach()`, but a change to it does not stop a backward walk that needs the old values."""
    detached = x.detach()
    if not (mode.scope or mode.recordings):
        writes = Writes()
        for twin in lineage(detached):
            twin.writes = writes
    return detached


def _set_data(x: Tensor, values: Operand) -> None:
    """From now on `x` shares the memory of `values`, and their shape and dtype. It keeps its history."""
    new = as_tensor(values)
    if _is_virtual(lineage(x)[-1]):
        with no_grad():
            change(x, lambda old: new)
    elif new.storage is None or new.storage is not x.storage or values_of(new) is not current(x).array:
        if x.requires_grad and new.dtype.kind != "f":
            raise UsageError(f"a tensor that requires a gradient cannot be given data of {new.dtype}")
        shared = Tensor(new, False)
        x.array, x.storage, x.writes, x.base = shared.array, shared.storage, shared.writes, None


set_method("requires_grad_", requires_grad_)
set_method("detach_", detach_)
set_method("data", property(_data, _set_data))
set_method("fill_", lambda x, value: x.copy_(value))
set_method("zero_", lambda x: x.fill_(0))
set_method("unsqueeze_", lambda x, dim: _reshape_in_place(x, lambda old: old.unsqueeze(dim)))
set_method("squeeze_", lambda x, dim=None: _reshape_in_place(x, lambda old: old.squeeze(dim)))

"""What tensors share, so that a change in place to one is seen through all the others.

A view remembers how it was taken from its parent. A change is made to the root of such a family (see `inplace`), and
each view is taken again when it is next used. This does not rely on shared memory, so it holds for any layout that a
kernel chose, for gradients, and for placeholders, which have no memory.
"""

from __future__ import annotations

import bisect
import itertools
import weakref
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tensorlite.autograd.modes import mode
from tensorlite.errors import UsageError

if TYPE_CHECKING:
    from tensorlite.autograd.tensor import Tensor

clock = itertools.count(1)  # numbers both results and changes
last_write = last_rebinding = 0  # of any tensor, so that a walk or a recording with none since its start is quick


class Storage:
    """What a family has in common. Times are the clock's."""

    changed = 0  # when it last got new values
    rebound = 0  # when its root last became the result of an op
    exposed = False  # its memory is known outside the family, as to a NumPy array, so new values must go there
    borrowed = False  # its memory is another's, and is copied before the first change
    refusal = ""  # why it cannot be changed


class Writes:
    """When a piece of memory was `last` overwritten. A gradient from before that cannot have its values."""

    def __init__(self, last: int = 0) -> None:
        self.last = last


class View:
    """How a view was taken."""

    __slots__ = ("layout", "op", "parent", "seen", "settings", "shape", "with_grad")

    def __init__(self, parent: Tensor, op: Any, settings: dict[str, Any]) -> None:
        self.parent, self.shape, self.op, self.settings = parent, parent._shape, op, settings
        self.seen, self.with_grad = storage_of(parent).changed, mode.grad_enabled
        self.layout: np.ndarray | None = None  # once a reshape has asked for it

    def of(self, parent: Tensor) -> Tensor:
        """The same view of another tensor, or of the same after a change, which may have been `squeeze_`."""
        with mode.set("grad_enabled", self.with_grad):
            return self.op(parent.reshape(self.shape), **self.settings)


class Scope:
    """A pass that leaves outside tensors as they are. Within it, `proxies` with their changes stand for them."""

    def __init__(self) -> None:
        self.proxies: dict[Tensor, Tensor] = {}
        self.with_gradient: set[Tensor] = set()  # those whose change has a history
        self.made: set[Tensor] = set()  # by the constructor, within the pass

    def is_outside(self, root: Tensor) -> bool:
        if mode.tracer:
            return not (root.abstract and root.op)
        return root not in self.made and root.op is None and bool(root.role or root.requires_grad)

    def changes(self) -> dict[Tensor, Tensor]:
        return {x: proxy for x, proxy in self.proxies.items() if x not in self.made}


def storage_of(x: Tensor) -> Storage:
    if x.storage is None:
        x.storage, x.writes = Storage(), x.writes or Writes()
        x.storage.borrowed = x.op.may_alias if x.op else x.borrows
    return x.storage


def expose(x: Tensor) -> None:
    storage_of(x).exposed = True


def lineage(x: Tensor) -> list[Tensor]:
    """`x`, its parent, and so on to the root."""
    found = [x]
    while (base := x.base) is not None:
        if base.parent.storage is x.storage:
            found.append(x := base.parent)
        else:  # the parent was given other memory, as by `parent.data = ...`
            x.base = None
    return found


def current(x: Tensor) -> Tensor:
    """`x` after all changes so far. Whatever reads a tensor from outside the engine asks for this."""
    if (scope := mode.scope) and scope.proxies and (x.base or x in scope.proxies) and mode.following:
        *views, root = lineage(x)
        if root in scope.proxies:
            x = scope.proxies[root]
            for view in reversed(views):
                x = view.base.of(x)
            return x
    if x.base is not None and x.base.seen != x.storage.changed and mode.following:
        for view in reversed(lineage(x)[:-1]):
            _take_again(view, view.base)
    return x


def _take_again(x: Tensor, base: View) -> None:
    seen, base.seen = base.seen, x.storage.changed
    if x.storage.rebound > seen and not is_variable(x):
        outside = mode.tracer and not x.abstract
        with (
            mode.set("tracer", None if outside else mode.tracer),
            mode.set("recordings", () if outside else mode.recordings),
        ):
            become(x, base.op.view.renewed(x, base.of(base.parent)))
    elif not x.abstract and is_lazy(base.parent) and not x.requires_grad:
        with mode.set("following", False), mode.set("recordings", ()):
            hold(x, base.of(base.parent)._values)
    elif not x.abstract:
        base.parent.array  # noqa: B018 - which may be what computes x
        if is_lazy(x) or not np.may_share_memory(x.array, base.parent.array):
            share_memory(x)


def share_memory(x: Tensor) -> None:
    """Take a view's array from its parent's."""
    base = x.base
    x._values = np.asarray(base.op.forward(base.parent.array.reshape(base.shape), **base.settings))


def is_lazy(x: Tensor) -> bool:
    return hasattr(x._values, "graph")


def hold(x: Tensor, values: Any) -> None:
    """Give a tensor another's array or lazy value. A graph must know all that hold one of its values."""
    x._values = values
    if is_lazy(x):
        values.graph.holders.append(weakref.ref(x))


def refuse_overwritten(shape: tuple[int, ...]) -> NoReturn:
    raise UsageError(
        f"this gradient needs a tensor of shape {shape} that was changed in place after the forward pass, "
        "as by an optimizer's step or `+=`; call backward before the change, or make the change on a clone()"
    )


def is_variable(x: Tensor) -> bool:
    """True for a leaf that `backward` gives a `.grad`."""
    return x.requires_grad and not x.inputs


def note_write(x: Tensor) -> None:
    """Say that a tensor's array has just got new values."""
    global last_write
    storage_of(x).changed = x.writes.last = last_write = next(clock)


def note_rebinding(x: Tensor) -> None:
    if x.storage is not None:
        x.storage.changed = x.storage.rebound = next(clock)


def assign(x: Tensor, values: np.ndarray) -> None:
    x.array[...] = values
    note_write(x)


def become(x: Tensor, result: Tensor) -> None:
    """Turn `x` into `result`, the latest of all results, which nothing else refers to."""
    global last_rebinding
    old, own = object.__new__(type(x)), vars(x)
    vars(old).update(own, base=None)
    for recording in mode.recordings:
        for before, after in (x, old), (result, x):
            at = bisect.bisect_left(recording, before.serial, key=attrgetter("serial"))
            if at < len(recording) and recording[at] is before:
                recording[at] = after
    own.update(requires_grad=False, hooks=(), writes=Writes(), origin=None)
    own.update(vars(result), storage=x.storage, base=x.base, earlier=old)
    hold(old, old._values)
    hold(x, x._values)
    x.inputs = tuple([old if one is x else one for one in result.inputs])
    x.serial = last_rebinding = result.serial or next(clock)


def as_it_was(x: Tensor, reader: Tensor) -> Tensor:
    """What `reader` read, though `x` has since been changed in place or released. From now on it remembers that."""
    old = x if x.original is None or (alive := x.original()) is None else alive
    while old.serial > reader.serial:
        old = old.earlier
    reader.inputs = tuple([old if one is x else one for one in reader.inputs])
    return old


def settle(recording: list[Tensor]) -> None:
    """Do that for all of a recording's results."""
    if recording and last_rebinding >= recording[0].serial:
        for y in recording:
            for x in y.inputs:
                if x.serial > y.serial:
                    as_it_was(x, y)

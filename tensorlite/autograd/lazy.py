"""Ops that are recorded now and run later, many at once, as one compiled plan.

An op is lazy if an input is, if it computes with an optimizer's parameters, or if an input is large. Its result then
holds a `LazyValue`. Reading any such result runs its thread's whole graph, and gives arrays to the tensors that the
program can still reach. The others exist only within the plan, which also does their part of `backward`.
"""

from __future__ import annotations

import functools
import itertools
import math
import pickle
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlite import hooks
from tensorlite.autograd import storage
from tensorlite.autograd.modes import mode
from tensorlite.autograd.pins import MOST_COPIED, Kept, is_private
from tensorlite.autograd.planning_credit import credit
from tensorlite.autograd.tensor import Spec, Tensor, read
from tensorlite.axes import Shape
from tensorlite.errors import users_line

if TYPE_CHECKING:
    from tensorlite.autograd.engine import Op

LARGE = 1 << 15  # elements, from which a kernel repays its call
MOST_STEPS = 8192  # values in a graph; with more it runs unasked
MOST_KINDS = 1 << 14
MOST_SETTINGS = 1024  # bytes; an index with a mask in it has more
DOUBLE = np.dtype(np.float64)


class Kind:
    """An op with its settings, on inputs of given shapes and dtypes; or, without an op, an input.

    A loop meets the same ones again and again, so they are looked up, and then compared by identity.
    """

    def __init__(
        self, op: Any, pickled: bytes, spec: Spec, passing: tuple[bool, ...] = (), may_fail: bool = False
    ) -> None:
        self.op, self.pickled, self.spec, self.size = op, pickled, spec, math.prod(spec.shape)
        self.passing = passing  # which inputs get a gradient from it; empty if none does
        self.may_fail = may_fail  # on what it finds in them

    @property
    def settings(self) -> dict[str, Any]:
        return pickle.loads(self.pickled) if self.pickled else {}


Step = tuple[Kind, tuple[int, ...]]  # one value of a graph, with the numbers of its inputs


class LazyValue:
    """Stands for a tensor's array, as value `number` of a graph."""

    __slots__ = ("dtype", "graph", "kind", "ndim", "number", "shape", "size")

    def __init__(self, graph: LazyGraph, number: int, kind: Kind) -> None:
        self.graph, self.number, self.kind, self.size = graph, number, kind, kind.size
        self.shape, self.dtype = kind.spec
        self.ndim = len(self.shape)

    def read(self, x: Tensor) -> np.ndarray:
        self.graph.compute(x)
        return read(x)

    def expose(self, x: Tensor) -> np.ndarray:
        self.graph.compute(x)
        return x.array


class LazyGraph:
    """It is open until it has run. After that, results with a history name it as their `origin`."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.inputs: dict[int, Kept] = {}
        self.holders: list[weakref.ref[Tensor]] = []  # of the tensors that were given one of its values
        self.lines: dict[int, str] = {}  # of the ops that may fail on what they find
        self.walked: set[int] = set()  # the values that a last backward walk has passed
        self.errors: dict[int, Exception] = {}
        self.outputs: tuple[int, ...] = ()
        self.call: Any = None  # of its plan, if that is yet to give gradients
        self.ran_at = self.copied = 0
        self.first_parameter: Tensor | None = None
        self.has_work = False  # beyond moving values and plain arithmetic
        self._numbers: dict[tuple[int, int], int] = {}  # of the inputs, by their tensors
        self.lock = threading.RLock()

    def record(self, kind: Kind, inputs: Sequence[Tensor], is_view: bool) -> Tensor:
        numbers = []
        for x in inputs:
            numbers.append(x._values.number if type(x._values) is LazyValue else self._take(x, kind.op, is_view))
        result, steps = object.__new__(Tensor), self.steps
        result._values = LazyValue(self, len(steps), kind)
        self.has_work = self.has_work or not kind.op.exact
        if kind.may_fail:
            self.lines[len(steps)] = users_line()
        steps.append((kind, tuple(numbers)))
        self.holders.append(weakref.ref(result))
        return result

    def _take(self, x: Tensor, op: Any, is_view: bool) -> int:
        """The number of an input."""
        if is_parameter := x.role == "parameter":
            self.first_parameter = x if self.first_parameter is None else self.first_parameter
        number = self._numbers.get(key := (id(x), x.serial))
        if (
            number is None
            or not self.inputs[number].is_intact(x)
            or (is_view and x._values is not self.inputs[number].pin)
        ):
            number = self._numbers[key] = len(self.steps)
            kept = self.inputs[number] = Kept(x, is_parameter and op.channels_last and x.ndim == 4)
            self.steps.append((_input_kind(*kept.spec), ()))
            self.copied += 0 if kept.pin else kept.array.nbytes
        if is_view and (pin := self.inputs[number].pin):
            pin.viewers = [
                *(one for one in pin.viewers if (graph := one()) and graph is not self and not graph.ran_at),
                weakref.ref(self),
            ]
        return number

    def begins_with(self, parameter: Tensor) -> bool:
        """Whether a model begins, or begins again, with this parameter. The graph then ends.

        So what comes before does not make it a new one, and a loop over batches or time gives the same at each turn.
        """
        first = self.first_parameter
        return (bool(self.steps) if first is None else first is parameter and self.has_work) and mode.following

    def run_if_full(self) -> None:
        if len(self.steps) > MOST_STEPS or self.copied > MOST_COPIED:
            self.run()

    def compute(self, x: Tensor) -> None:
        """Give one of its tensors an array."""
        self.run()
        if self._holds(x) and _is_fresh_view(x):
            storage.share_memory(x)
        with self.lock:
            if self._holds(x) and x._values.number not in self.errors:
                self._compute_again(x)
            if self._holds(x):
                raise self.errors[x._values.number]

    def run(self, listed: Iterable[Tensor] = ()) -> None:
        """A list that the caller has of tensors which it will not read does not count as reaching them."""
        with self.lock:
            if self.ran_at:
                return
            tensors = self._tensors()
            reachable = _reachable(tensors, listed)
            outputs = tuple(sorted({x._values.number for x in reachable if not _is_fresh_view(x)}))
            self._run(tensors, outputs)
        for x in filter(_is_fresh_view, reachable):
            if self._holds(x) and not self.errors:
                storage.share_memory(x)
        if self.errors:
            raise next(iter(self.errors.values()))

    def _run(self, tensors: list[Tensor], outputs: tuple[int, ...]) -> None:
        """Nothing is changed until the results are there, so an interrupted run is simply made again."""
        steps, arrays, call = tuple(self.steps), {number: one.array for number, one in self.inputs.items()}, None
        if outputs and credit.allows(steps, outputs):
            try:
                call = hooks.kernels().call_of(steps, outputs, list(arrays.values()))
                arrays = dict(zip(outputs, call.forward(), strict=True))
            except (IndexError, ValueError):  # NumPy will show which op it was
                call = None
        if outputs and not call:
            arrays = self._in_numpy(arrays, {x._values.number for x in tensors if not _is_fresh_view(x)})
        self.ran_at, self.outputs, self.call = next(storage.clock), outputs, call if call and call.wanted else None
        for x in tensors:
            number = x._values.number
            if self.call and x.inputs and x.requires_grad:
                x.origin, x.compiled = (self, number), True
            if number in arrays and not _is_fresh_view(x):
                x._values = arrays[number]
        self._numbers.clear()
        self.first_parameter, mode.graph = None, None if mode.graph is self else mode.graph
        for one in () if self.call else self.inputs.values():
            one.release()

    def _in_numpy(self, arrays: dict[int, np.ndarray], wanted: Collection[int]) -> dict[int, np.ndarray]:
        last_use = {value: number for number, (_, inputs) in enumerate(self.steps) for value in inputs}
        with np.errstate(all="ignore"):  # as the kernels are
            for number, (kind, inputs) in enumerate(self.steps):
                if failed := [self.errors[value] for value in inputs if value in self.errors]:
                    self.errors[number] = failed[0]
                elif kind.op:
                    try:
                        result = np.asarray(kind.op.forward(*map(arrays.__getitem__, inputs), **kind.settings))
                        shares = number in wanted and (result.base is not None or kind.op.may_alias or kind.op.view)
                        arrays[number] = result.copy("K") if shares else result
                    except (IndexError, ValueError) as error:
                        self.errors[number] = _blamed(error, kind, self.lines.get(number, ""))
                for value in inputs:
                    if last_use[value] == number and value not in wanted:
                        arrays.pop(value, None)
        return arrays

    def _compute_again(self, wanted: Tensor) -> None:
        """Someone needs what existed only within the plan, as a second derivative does; and will need the rest too."""
        lost = {number for number, one in self.inputs.items() if one.is_lost()}
        for number, (_, inputs) in enumerate(self.steps):
            lost.update(() if lost.isdisjoint(inputs) else [number])
        if wanted._values.number in lost:
            storage.refuse_overwritten(wanted._shape)
        tensors = [x for x in self._tensors() if x._values.number not in lost and not _is_fresh_view(x)]
        outputs = tuple(sorted({x._values.number for x in tensors}))
        arrays = [one.values(needed=False) for one in self.inputs.values()]
        call = hooks.kernels().call_of(tuple(self.steps), outputs, arrays, differentiable=False)
        found = dict(zip(outputs, call.forward(), strict=True))
        for x in tensors:
            x._values = found[x._values.number]

    def _holds(self, x: Tensor | None) -> bool:
        return x is not None and type(x._values) is LazyValue and x._values.graph is self

    def _tensors(self) -> list[Any]:
        alive = dict.fromkeys([holder() for holder in self.holders])
        return [x for x in alive if x is not None and type(x._values) is LazyValue and x._values.graph is self]


def _reachable(tensors: list[Tensor], listed: Iterable[Tensor]) -> list[Tensor]:
    """Those that anything but each other's histories refers to, and what they are views of.

    The count can err only towards keeping a tensor. One that is reached through a history after all is computed again.
    """
    inner = Counter(map(id, itertools.chain(listed, *map(_referents, tensors))))
    counts, alone = [*map(sys.getrefcount, tensors)], max([*map(sys.getrefcount, [object()])])
    found = [x for x, count in zip(tensors, counts, strict=True) if count > alone + inner.get(id(x), 0)]
    lineages = ((x._values.graph, storage.lineage(x)) for x in found)
    return [one for graph, lineage in lineages for one in lineage if graph._holds(one)]


def _referents(x: Tensor) -> tuple[Tensor, ...]:
    if x.base is None and x.earlier is None:
        return x.inputs
    return *x.inputs, *([x.base.parent] if x.base else ()), *(() if x.earlier is None else [x.earlier])


def _is_fresh_view(x: Tensor) -> bool:
    """True for a view that has its parent's memory, as that is now."""
    return x.base is not None and x.base.seen >= x.storage.rebound and x.base.parent.storage is x.storage


def _blamed(error: Exception, kind: Kind, line: str) -> Exception:
    return type(error)(f"{error.args[0]} (in {kind.op.name}{line and f' at {line}'})") if error.args else error


@functools.lru_cache(4096)
def inferred(op: Op, settings: bytes, *specs: tuple[Shape, np.dtype]) -> Spec:
    """The same ops are recorded and traced again and again, so what ours give is looked up."""
    return op.infer(*map(Spec._make, specs), **pickle.loads(settings) if settings else {})


@functools.lru_cache(MOST_KINDS)
def _input_kind(shape: Shape, dtype: np.dtype) -> Kind:
    return Kind(None, b"", Spec(shape, dtype))


@functools.lru_cache(MOST_KINDS)
def _kind(op: Any, pickled: bytes, *inputs: tuple[Shape, np.dtype, bool]) -> Kind | None:
    """Each input comes with whether it asks for a gradient. None if kernels are not for the like of it."""
    specs = [Spec(shape, dtype) for shape, dtype, _ in inputs]
    if any(one.dtype == DOUBLE or 0 in one.shape for one in specs):
        return None
    if (spec := inferred(op, pickled, *specs)).dtype == DOUBLE or 0 in spec.shape:
        return None
    passing = tuple(
        [asks and op.rule(at) is not None and spec.dtype.kind == "f" for at, (*_, asks) in enumerate(inputs)]
    )
    may_fail = any(one.dtype.kind in "iu" for one in specs) or (op.mixes == "any" and not op.view)
    return Kind(op, pickled, spec, passing if any(passing) else (), may_fail)


def is_pending(x: Tensor) -> bool:
    return type(x._values) is LazyValue and not x._values.graph.ran_at


def deferred(op: Any, inputs: Sequence[Tensor], settings: dict[str, Any], is_view: bool) -> Tensor | None:
    """The op's lazy result; None if it had better run at once."""
    graph, with_grad, specs = mode.graph, mode.grad_enabled, []
    pending = wanted = passing = False
    ready = graph is not None and not graph.ran_at
    for x in inputs:
        if (values := x._values) is None:
            return None
        passing = passing or (with_grad and x.requires_grad)
        specs.append((values.shape, values.dtype, with_grad and x.requires_grad))
        if type(values) is LazyValue:
            pending, ready = True, ready and values.graph is graph and not _is_new_variable(x)
        else:
            wanted = wanted or x.compiled or (values.size >= LARGE and values.dtype.kind == "f")
            ready = ready and not (x.role == "parameter" and graph.begins_with(x))
    del values  # which would look like another owner
    if not pending and not (wanted and (passing or not op.exact)):
        return None
    if is_view and not (is_pending(x := inputs[0]) or (passing and storage.is_variable(x) and is_private(x))):
        return None
    pickled = pickle.dumps(settings) if settings else b""
    if len(pickled) > MOST_SETTINGS or (kind := _kind(op, pickled, *specs)) is None:
        return None
    while True:
        graph, ready = graph if ready else _graph_for(inputs), False
        with graph.lock:
            if not graph.ran_at:  # another thread may have just run it
                return graph.record(kind, inputs, is_view)


def _is_new_variable(x: Tensor) -> bool:
    """True for a lazy result that was made to require a gradient afterwards. It must be an input of a graph."""
    return x.requires_grad and not (x.inputs and x._values.kind.passing)


def _graph_for(inputs: Sequence[Tensor]) -> LazyGraph:
    """This thread's open graph, once every lazy input is a part of it."""
    if (graph := mode.graph) is None or graph.ran_at:
        graph = mode.graph = LazyGraph()
    for x in inputs:
        if type(x._values) is LazyValue:
            if x._values.graph is not graph or graph.ran_at or _is_new_variable(x):
                x._values.graph.compute(x)
        elif x.role == "parameter" and graph.begins_with(x):
            graph.run()
    return _graph_for(inputs) if graph.ran_at else graph

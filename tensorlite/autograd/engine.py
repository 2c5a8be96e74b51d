"""Reverse-mode differentiation: ops that remember their inputs, and one walk back over what they remembered.

A gradient rule is written in ops. So the backward walk is a computation like any other, which can be differentiated
again or captured as a template, and neither needs code of its own.
"""

import importlib
import sys
import threading
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, cached_property
from operator import attrgetter, is_
from typing import Any, NamedTuple

import numpy as np

from tensorlite import autograd
from tensorlite.autograd import writes
from tensorlite.autograd.tensor import Operand, Tensor
from tensorlite.errors import ShapeError, TensorliteError, UsageError

Shape = tuple[int, ...]
Rule = Callable[..., Tensor]
HEAVY = 1 << 15  # elements
NUMBERS = (int, float, np.integer, np.floating)


class Spec(NamedTuple):
    """All that is known of an array without its values."""

    shape: Shape
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Mode(threading.local):
    """How the current thread applies ops."""

    grad_enabled = True
    updating = False  # whether `+=` works in place: in a `no_grad` block, but not in a forward pass that it calls
    kernels = True  # whether ops on large arrays run on generated kernels
    pure = False  # whether this is a shard's forward pass, which must change nothing
    tracer: Callable[["Op", tuple[Tensor, ...], dict[str, Any]], Tensor] | None = None  # stands in for every forward
    draws: Callable[[], tuple[Tensor, int]] | None = None  # in a shard, gives a random op its key and its site
    recordings: tuple[list[Tensor], ...] = ()  # each is given every result

    @contextmanager
    def set(self, name: str, value: Any) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)


mode = Mode()
_serial_numbers = writes.clock
_data = attrgetter("data")


@contextmanager
def no_grad() -> Iterator[None]:
    """A block (or a decorator) in which this thread's ops keep no history, and `p -= ...` updates `p` in place."""
    before = mode.grad_enabled, mode.updating
    mode.grad_enabled, mode.updating = False, True
    try:
        yield
    finally:
        mode.grad_enabled, mode.updating = before


def set_grad_enabled(enabled: bool) -> AbstractContextManager[None]:
    """Takes effect at once. Used as a block, it ends with the block."""
    (stack := ExitStack()).callback(setattr, mode, "grad_enabled", mode.grad_enabled)
    mode.grad_enabled = enabled
    return stack  # type: ignore[return-value]


def enable_grad() -> AbstractContextManager[None]:
    return mode.set("grad_enabled", True)


@contextmanager
def plain_numpy() -> Iterator[None]:
    """A block in which this thread's ops and optimizer steps run in NumPy, however large their arrays."""
    with mode.set("kernels", False):
        yield


def is_heavy(inputs: Iterable[Tensor]) -> bool:
    """Whether kernels would repay their overhead."""
    for x in inputs:
        if x.data.size >= HEAVY and x.data.dtype == np.float32:
            return mode.kernels
    return False


@cache
def _heavy() -> Any:
    """The compiler is built on this package, and small ops never need it: so it is loaded by name, and late."""
    return importlib.import_module("tensorlite.compiler.heavy")


class Op:
    """A primitive: its forward in plain NumPy, and one gradient rule for each input, written in ops.

        multiply = Op("multiply", np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)

    Arrays are passed by position and settings by keyword. A rule gets the cotangent `g`, the result `y`, the inputs
    and the settings; the engine undoes broadcasting and restores the dtype. An input whose rule is None, or missing,
    gets no gradient. `shape` maps the inputs' shapes and the settings to the shape of a floating-point result; without
    it, capture finds out by running `forward` on zeros.
    """

    def __init__(
        self, name: str, forward: Callable[..., Any], *rules: Rule | None, shape: Callable[..., Shape] | None = None
    ) -> None:
        self.name, self.forward, self.rules, self.shape = name, forward, rules, shape

    @cached_property
    def built_in(self) -> bool:
        """Whether one of our modules declares it. Kernels and exporters go by the names of these ops alone."""
        ours = [module for name, module in sys.modules.copy().items() if name.startswith("tensorlite.") and module]
        return any(value is self for module in ours for value in vars(module).copy().values())

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *operands: Operand, **settings: Any) -> Tensor:
        inputs = as_tensors(operands)
        try:
            if mode.tracer is None:
                values = _heavy().forward(self, inputs, settings) if is_heavy(inputs) else None
                result = Tensor(self.forward(*map(_data, inputs), **settings) if values is None else values)
            else:
                inputs = inputs if self.name == "astype" else _weaken_numbers(inputs)
                result = mode.tracer(self, inputs, settings)
        except ValueError as error:
            if isinstance(error, TensorliteError):
                raise
            shapes = " and ".join(str(x.shape) for x in inputs)
            raise ShapeError(f"{self.name} cannot take {shapes}: {str(error).strip()}") from error
        result.op = self
        if mode.grad_enabled and result.dtype.kind == "f":
            for position, x in enumerate(inputs):
                if x.requires_grad and self.rule(position):
                    result.requires_grad = True
                    break
        if result.requires_grad or mode.recordings:
            result.inputs, result.settings, result.serial = inputs, settings, next(_serial_numbers)
            for recording in mode.recordings:
                recording.append(result)
        return result

    def rule(self, position: int) -> Rule | None:
        """The gradient rule of one input, or None if no gradient passes to it."""
        return self.rules[position] if position < len(self.rules) else None

    def gradient(self, position: int, g: Tensor, y: Tensor, inputs: Sequence[Tensor], settings: dict) -> Tensor:
        """Apply one input's rule, and give the outcome that input's shape and dtype."""
        rule, x = self.rule(position), inputs[position]
        assert rule is not None
        gradient = rule(g, y, *inputs, **settings)
        if not isinstance(gradient, Tensor):
            raise TypeError(f"a gradient rule of {self.name} returned {type(gradient).__name__}; write it in ops")
        if gradient.shape != x.shape:
            gradient = self._undo_broadcasting(gradient, x.shape)
        return gradient if gradient.dtype == x.dtype else gradient.astype(x.dtype)

    def _undo_broadcasting(self, gradient: Tensor, shape: Shape) -> Tensor:
        found = gradient.shape
        added = len(found) - len(shape)
        stretched = [axis for axis, size in enumerate(shape, added) if added >= 0 and size != found[axis]]
        if added < 0 or any(shape[axis - added] != 1 for axis in stretched):
            raise ShapeError(f"a gradient rule of {self.name} returned {found} for an input of shape {shape}")
        return gradient.sum((*range(added), *stretched)).reshape(shape)

    def infer(self, *inputs: Spec, **settings: Any) -> Spec:
        """The shape and dtype of the result, from those of the inputs."""
        numbers = [x.dtype for position, x in enumerate(inputs) if x.dtype.kind == "f" or self.rule(position)]
        if self.shape and (dtype := np.result_type(bool, *numbers)).kind == "f":  # indices and keys do not count
            return Spec(tuple(self.shape(*[x.shape for x in inputs], **settings)), dtype)
        with np.errstate(all="ignore"):
            zeros = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in inputs]
            result = np.asarray(self.forward(*zeros, **settings))
        return Spec(result.shape, result.dtype)


class Elementwise(Op):
    """An op whose inputs broadcast against each other, so that a single element shows the result's dtype."""

    def infer(self, *inputs: Spec, **settings: Any) -> Spec:
        element = super().infer(*[Spec((), x.dtype) for x in inputs], **settings)
        try:
            return Spec(np.broadcast_shapes(*[x.shape for x in inputs]), element.dtype)
        except ValueError:
            raise ValueError("they do not broadcast together") from None


class Fresh(Tensor):
    """A gradient in an array that nothing else has."""

    __slots__ = ()


class Constant(Tensor):
    """A number or an array that was passed where a tensor was expected."""

    __slots__ = ()


def as_tensor(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return autograd.stack(x) if isinstance(x, (list, tuple)) and _holds_tensor(x) else Constant(x)


def _holds_tensor(x: Any) -> bool:
    return any(map(_holds_tensor, x)) if isinstance(x, (list, tuple)) else isinstance(x, Tensor)


def as_tensors(operands: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """Wrap an op's operands. A bare number takes the precision of the tensor beside it: float32 × 2.0 is float32."""
    for x in operands:
        if not isinstance(x, Tensor):
            break
    else:
        return operands
    precision = None
    for x in operands:
        if isinstance(x, (Tensor, np.ndarray)) and x.dtype.kind == "f":
            precision = x.dtype
            break
    return tuple([Constant(x, False, precision) if isinstance(x, NUMBERS) else as_tensor(x) for x in operands])


def _weaken_numbers(inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The same for placeholders that stand for bare numbers."""
    for x in inputs:
        if x.role == "number":
            break
    else:
        return inputs
    beside = next((x.dtype for x in inputs if x.role != "number" and x.dtype.kind == "f"), None)
    return inputs if beside is None else tuple([x.astype(beside) if x.role == "number" else x for x in inputs])


def history(outputs: Iterable[Tensor], stop: Container[Tensor] = ()) -> list[Tensor]:
    """The outputs and all that they remember being computed from, back to `stop`, in the order it was computed."""
    found = dict.fromkeys(outputs)
    ends, pending = list(found), list(found)
    while pending:  # a loop, not recursion: graphs can be far deeper than Python's stack
        y = pending.pop()
        if y not in stop:
            for x in y.inputs:
                if x.serial > y.serial:
                    x = _as_it_was(x, y)
                if x not in found:
                    found[x] = None
                    pending.append(x)
    order = sorted(found, key=attrgetter("serial"))
    uses = ((y.serial, x) for y in order for x in y.inputs if id(x) in writes.spent)
    if writes.spent and any(when > writes.spent[id(x)] >= x.serial > 0 for when, x in uses):
        warnings.warn(
            "the input of a ReLU with inplace=True is used again; it is unchanged here, but not in PyTorch. "
            "Write x = F.relu(x) for PyTorch's meaning, or drop inplace=True",
            stacklevel=1,
        )
    if writes.superseded:
        _refuse_outdated_views(order, ends)
    return order


def _as_it_was(x: Tensor, reader: Tensor) -> Tensor:
    """`x` was changed in place after `reader` read it. From now on the reader remembers the version that it read."""
    old = x
    while old.serial > reader.serial:
        old = old.earlier
    reader.inputs = tuple([old if one is x else one for one in reader.inputs])
    return old


def _refuse_outdated_views(order: list[Tensor], outputs: list[Tensor]) -> None:
    """In PyTorch a view follows a change to the tensor that it shows. Here it cannot, so it must not be used after."""
    outdated: dict[Tensor, int] = {}  # since when
    stale = False
    for y in order:
        stale = stale or any(outdated.get(x, y.serial) < y.serial for x in y.inputs)
        if (
            y.inputs
            and autograd.updating.is_view(y)
            and (when := outdated.get(x := y.inputs[0]) or writes.superseded.get(id(x)))
        ):
            outdated[y] = when
    if stale or any(y in outdated for y in outputs):
        raise UsageError(
            "a slice or another view is used after the tensor that it shows was changed in place; "
            "clone() it before the change, or take it again afterwards"
        )


def backpropagate(order: list[Tensor], cotangent: Tensor, sources: set[Tensor]) -> dict[Tensor, Tensor]:
    """Walk a history backwards from its last tensor, and return the gradient of each source that it depends on.

    The gradients live in a dict of this call alone, so threads can differentiate shared tensors at once.
    """
    leads_to_source = set(sources)
    for y in order:
        if y.requires_grad and not leads_to_source.isdisjoint(y.inputs):
            leads_to_source.add(y)
    gradients = {order[-1]: cotangent}
    start = next((y.serial for y in order if y.serial), writes.latest)
    since = writes.Since(start) if writes.latest > start else None
    last_order = not (mode.grad_enabled or mode.tracer or mode.recordings)  # nothing will look into these ops
    summed: set[Tensor] = set()  # those whose gradient is a sum, and so an array that nothing else has
    with mode.set("updating", False):
        for y in reversed(order):
            if y.op is None or y in sources or y not in gradients:
                continue
            g, result, inputs = gradients.pop(y), y, y.inputs
            if since:
                result, inputs = since.as_of(y.serial, y), tuple([since.as_of(y.serial, x) for x in inputs])
            wanted = [position for position, x in enumerate(y.inputs) if x in leads_to_source and y.op.rule(position)]
            if last_order and y.op.name == "index" and len(inputs) == 1 and y.op.built_in and y.inputs[0] in summed:
                gradients[y.inputs[0]].data[y.settings["key"]] += g.data  # or a recurrent network would be quadratic
                continue
            on_kernels = last_order and all(map(is_, inputs, y.inputs)) and is_heavy(inputs)
            shares = _heavy().gradients(y, g, tuple(wanted)) if on_kernels else None
            for number, position in enumerate(wanted):
                x = y.inputs[position]
                share = shares[number] if shares else y.op.gradient(position, g, result, inputs, y.settings)
                if x in gradients:
                    gradients[x] = gradients[x] + share
                    summed.add(x)
                else:
                    gradients[x] = share
    return {x: gradient for x, gradient in gradients.items() if x in sources}

"""Reverse-mode differentiation: ops that remember their inputs, and one walk back over what they remembered.

A gradient rule is written in ops. So the backward walk is a computation like any other, which can be differentiated
again or captured as a template, and neither needs code of its own.
"""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import lazy, storage
from tensorlite.autograd.lazy_gradients import Crossing, crossings
from tensorlite.autograd.modes import mode
from tensorlite.autograd.promotion import as_inputs
from tensorlite.autograd.tensor import Operand, Spec, Tensor, as_of, read, wrap
from tensorlite.axes import Shape
from tensorlite.errors import ShapeError, TensorliteError

GradientRule = Callable[..., Tensor]


class ViewRules(NamedTuple):
    """What an op adds to its declaration if its result is a view of its first input."""

    put_back: Callable[..., Tensor]  # (parent, the view's new values, **settings) → the parent's new values
    applies: Callable[..., bool] | None = None  # (*inputs, **settings) → whether it is one, if not always
    renewed: Callable[[Tensor, Tensor], Tensor] = lambda view, again: again  # what it becomes when it is taken again


class Op:
    """A primitive: its forward in plain NumPy, and one gradient rule for each input, written in ops.

        multiply = Op("multiply", np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)

    Arrays are passed by position and settings by keyword. A rule gets the cotangent `g`, the result `y`, the inputs
    and the settings; the engine undoes broadcasting and restores the dtype. An input whose rule is None, or missing,
    gets no gradient. `shape` maps the inputs' shapes and the settings to the shape of a floating-point result; without
    it, capture finds out by running `forward` on zeros.
    """

    # Nothing is known of an op of the user's, whatever its name. `Primitive` says what these mean.
    built_in = False
    may_alias = True
    most_inputs = math.inf
    rules_may_write = True  # to the cotangent, so each gets a copy
    view: "ViewRules | None" = None
    add_rule: Callable[..., None] | None = None

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: GradientRule | None,
        shape: Callable[..., Shape] | None = None,
    ) -> None:
        self.name, self.forward, self.rules, self.shape = name, forward, rules, shape

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *operands: Operand, **settings: Any) -> Tensor:
        if "out" in settings and self.built_in:
            out = settings.pop("out")
            return self(*operands, **settings) if out is None else out.copy_(self(*operands, **settings))
        if len(inputs := as_inputs(self, operands)) > self.most_inputs:
            raise TypeError(f"{self.name} takes {self.most_inputs} tensors, not {len(inputs)}")
        is_view = (view := self.view) is not None and (not view.applies or view.applies(*inputs, **settings))
        try:
            result = mode.tracer(self, inputs, settings) if mode.tracer else self._apply(inputs, settings, is_view)
        except ValueError as error:
            if isinstance(error, TensorliteError):
                raise
            shapes = " and ".join(str(x.shape) for x in inputs)
            raise ShapeError(f"{self.name} cannot take {shapes}: {str(error).strip()}") from error
        result.op = self
        if is_view and mode.following:
            result.base, result.storage = storage.View(inputs[0], self, settings), inputs[0].storage
            result.writes = inputs[0].writes
        if mode.grad_enabled and result.dtype.kind == "f":
            for position, x in enumerate(inputs):
                if x.requires_grad and self.rule(position):
                    result.requires_grad = True
                    break
        if result.requires_grad or mode.recordings:
            result.inputs, result.settings, result.serial = inputs, settings, next(storage.clock)
            for recording in mode.recordings:
                recording.append(result)
        if type(result._values) is lazy.LazyValue:
            result._values.graph.run_if_full()
        return result

    def _apply(self, inputs: Sequence[Tensor], settings: dict[str, Any], is_view: bool) -> Tensor:
        arrays = []
        for x in inputs:  # the usual case is quick: small arrays that no optimizer has
            if type(values := x._values) is not np.ndarray or x.compiled or values.size >= lazy.LARGE:
                break
            arrays.append(values)
        else:
            return wrap(self.forward(*arrays, **settings))
        del arrays, values  # which would look like other owners
        if self.built_in and mode.kernels and (result := lazy.deferred(self, inputs, settings, is_view)) is not None:
            return result
        may_share = self.view or self.may_alias
        return wrap(self.forward(*[x.array if may_share else read(x) for x in inputs], **settings))

    def rule(self, position: int) -> GradientRule | None:
        """The gradient rule of one input, or None if no gradient passes to it."""
        return self.rules[position] if position < len(self.rules) else None

    def gradients(
        self, positions: Sequence[int], g: Tensor, y: Tensor, inputs: Sequence[Tensor], settings: dict
    ) -> list[Tensor]:
        """Apply these inputs' rules."""
        rules: Any = map(self.rule, positions)
        found = [rule(g.clone() if self.rules_may_write else g, y, *inputs, **settings) for rule in rules]
        return [self._fitted(gradient, inputs[at]) for gradient, at in zip(found, positions, strict=True)]

    def _fitted(self, gradient: Tensor, x: Tensor) -> Tensor:
        """What a rule gave, in its input's shape and dtype."""
        if not isinstance(gradient, Tensor):
            raise TypeError(f"a gradient rule of {self.name} returned {type(gradient).__name__}; write it in ops")
        if gradient._shape != x._shape:
            gradient = self._undo_broadcasting(gradient, x._shape)
        return gradient if gradient.dtype == x.dtype else gradient.astype(x.dtype)

    def _undo_broadcasting(self, gradient: Tensor, shape: Shape) -> Tensor:
        found = gradient._shape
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


def history(outputs: Iterable[Tensor], stop: Container[Tensor] = ()) -> list[Tensor]:
    """The outputs and all that they remember being computed from, back to `stop`, in the order it was computed."""
    found = dict.fromkeys(outputs)
    pending = list(found)
    while pending:  # a loop, not recursion: graphs can be far deeper than Python's stack
        y = pending.pop()
        if y not in stop:
            for x in y.inputs:
                if x.serial > y.serial or x.original:
                    x = storage.as_it_was(x, y)
                if x not in found:
                    found[x] = None
                    pending.append(x)
    return sorted(found, key=attrgetter("serial"))


def backpropagate(order: list[Tensor], cotangents: dict[Tensor, Tensor], sources: set[Tensor]) -> dict[Tensor, Tensor]:
    """Walk a history backwards from its ends, and return the gradient of each source that they depend on.

    The gradients live in a dict of this call alone, so threads can differentiate shared tensors at once.
    """
    last_order = not (mode.grad_enabled or mode.tracer or mode.recordings)  # nothing will look into these ops
    order, planned = crossings(order, sources) if last_order else (order, {})
    walk, found, kernels = _Walk(order, cotangents, sources, last_order), {}, mode.kernels
    with mode.set("following", False), mode.set("kernels", kernels):
        for y in reversed(order):
            if (g := walk.gradients.pop(y, None)) is not None:
                for hook in y.hooks:
                    with mode.set("following", True), mode.set("kernels", kernels):
                        g = g if (replaced := hook(g)) is None else storage.current(replaced)
                if y in sources:
                    found[y] = g
                if y.op is not None and not walk.leading.isdisjoint(y.inputs):
                    mode.kernels = kernels and (
                        not y.op.built_in
                        or storage.is_lazy(y)
                        or storage.is_lazy(g)
                        or bool(y.origin and not y.op.view)
                    )
                    walk.pass_back(y, g, planned.get(y))
            if planned and (crossing := planned.get(y)) and y is crossing.first:
                for x, share in crossing.shares():
                    walk.add(x, share)
    return found


class _Walk:
    """The gradients that have arrived so far."""

    def __init__(
        self, order: list[Tensor], cotangents: dict[Tensor, Tensor], sources: set[Tensor], last_order: bool
    ) -> None:
        self.leading = leading = set(sources)  # those that lead to a source
        for y in order:
            if y.requires_grad and not leading.isdisjoint(y.inputs):
                leading.add(y)
        self.gradients, self.last_order = dict(cotangents), last_order
        self.written = storage.last_write > min((y.serial for y in order if y.serial), default=storage.last_write)
        self.summed: set[Tensor] = set()  # those whose gradient is a sum, and so an array that nothing else has

    def pass_back(self, y: Any, g: Tensor, crossing: Crossing | None) -> None:
        if crossing and y in crossing.outputs:
            crossing.cotangents[crossing.outputs[y]] = g
        elif self.last_order and y.op.add_rule and len(y.inputs) == 1 and y.inputs[0] in self.summed:
            y.op.add_rule(self.gradients[y.inputs[0]].array, read(g), **y.settings)
        else:
            result, inputs = y, y.inputs
            if self.written:
                result, inputs = as_of(y.serial, y), tuple([as_of(y.serial, x) for x in inputs])
            wanted = [position for position, x in enumerate(y.inputs) if x in self.leading and y.op.rule(position)]
            for position, share in zip(wanted, y.op.gradients(wanted, g, result, inputs, y.settings), strict=True):
                self.add(y.inputs[position], share)

    def add(self, x: Tensor, share: Tensor) -> None:
        if (total := self.gradients.get(x)) is None:
            self.gradients[x] = share
        elif self.last_order and x in self.summed and not (storage.is_lazy(total) or storage.is_lazy(share)):
            np.add(total.array, read(share), out=total.array)
        else:
            self.gradients[x] = total + share
            self.summed.add(x)

"""`autograd.Function`: a forward and a backward of the user's, both written in tensors."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.engine import Op
from tensorlite.autograd.modes import mode, no_grad
from tensorlite.autograd.ops.joining import concatenate
from tensorlite.autograd.storage import current
from tensorlite.autograd.tensor import Tensor, as_tensor, wrap
from tensorlite.errors import UsageError


class FunctionCtx:
    """What a forward leaves for its backward: `saved_tensors`, and any other attribute."""

    saved_tensors: tuple[Any, ...] = ()
    needs_input_grad: tuple[bool, ...] = ()
    _constant: Sequence[Tensor] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant = outputs

    def mark_dirty(self, *tensors: Tensor) -> None:
        raise UsageError("a Function cannot change its inputs in place; return a new tensor")


class Function:
    """Define static `forward(ctx, *inputs)` and `backward(ctx, *cotangents)`, and call `apply(*inputs)`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None  # with it, `forward` takes no ctx

    @classmethod
    def apply(cls, *given: Any) -> Any:
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple(isinstance(x, Tensor) and current(x).requires_grad for x in given)
        with no_grad():
            returned = cls.forward(*given) if cls.setup_context else cls.forward(ctx, *given)
            if cls.setup_context:
                cls.setup_context(ctx, given, returned)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        floats = [at for at, y in enumerate(outputs) if isinstance(y, Tensor) and y.dtype.kind == "f"]
        floats = [at for at in floats if not any(outputs[at] is y for y in ctx._constant)]
        if mode.grad_enabled and any(ctx.needs_input_grad) and floats:
            for at, y in zip(floats, _Application(cls, ctx, given, outputs, floats).results(), strict=True):
                outputs[at] = y
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


class _Application:
    """One call, as one op: (the outputs end to end, *the inputs that need a gradient, *what was saved) → the first.

    Its rules read tensors from their arguments alone, so it can be captured and differentiated again like any op.
    """

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, given: tuple[Any, ...], outputs: list[Any], floats: list[int]
    ) -> None:
        self.function, self.count = function, len(given)
        self.positions = [at for at, needed in enumerate(ctx.needs_input_grad) if needed]
        self.specs = [(y.shape, y.dtype) if isinstance(y, Tensor) else None for y in outputs]
        self.floats = floats
        self.last: tuple[Tensor | None, Any] = None, ()  # a cotangent, and the gradients for it
        kept = dict(enumerate(ctx.saved_tensors)) | {name: x for name, x in vars(ctx).items() if isinstance(x, Tensor)}
        produced = {
            id(outputs[at]): number for number, at in enumerate(floats) if not any(outputs[at] is x for x in given)
        }
        self.saved_outputs = {name: produced[id(x)] for name, x in kept.items() if id(x) in produced}
        saved = {name: x for name, x in kept.items() if isinstance(x, Tensor) and name not in self.saved_outputs}
        self.names, self.saved_count = list(saved), len(ctx.saved_tensors)
        self.plain = {k: v for k, v in vars(ctx).items() if k not in kept and k not in ("saved_tensors", "_constant")}
        with no_grad():
            joined = concatenate([outputs[at].flatten() for at in floats]) if floats[1:] else outputs[floats[0]]
        self._inputs = [joined, *(given[at] for at in self.positions), *saved.values()]

    def results(self) -> list[Tensor]:
        rules = [self._rule(position) for position in self.positions]
        op = Op(self.function.__name__, lambda values, *others: values, None, *rules)
        op.rules_may_write = False
        inputs, self._inputs = self._inputs, []
        return self._parts(op(*inputs))

    def _parts(self, joined: Tensor) -> list[Tensor]:
        if len(self.floats) == 1:
            return [joined]
        specs: list[Any] = [self.specs[at] for at in self.floats]
        spans = itertools.pairwise([0, *itertools.accumulate(shape.numel() for shape, _ in specs)])
        return [
            joined[a:b].reshape(shape).to(dtype, copy=True) for (a, b), (shape, dtype) in zip(spans, specs, strict=True)
        ]

    def _rule(self, position: int) -> Callable[..., Tensor]:
        def rule(g: Tensor, y: Tensor, values: Tensor, *inputs: Tensor) -> Tensor:
            cotangent, gradients = self.last
            if cotangent is not g:  # one call of the user's backward serves all the inputs
                gradients = self._backward(g, y, inputs[len(self.positions) :])
            self.last = (None, ()) if position == self.positions[-1] else (g, gradients)
            x = inputs[self.positions.index(position)]
            return wrap(np.zeros(x.shape, x.dtype)) if gradients[position] is None else gradients[position]

        return rule

    def _backward(self, g: Tensor, y: Tensor, saved: Sequence[Tensor]) -> Any:
        ctx, results = FunctionCtx(), self._parts(y) if self.saved_outputs else []
        kept = dict(zip(self.names, saved, strict=True)) | {
            name: results[at] for name, at in self.saved_outputs.items()
        }
        vars(ctx).update(self.plain, **{name: x for name, x in kept.items() if isinstance(name, str)})
        ctx.saved_tensors = tuple(map(kept.get, range(self.saved_count)))
        cotangents: list[Any] = [spec and wrap(np.zeros(*spec)) for spec in self.specs]
        with mode.set("following", True):
            for at, part in zip(self.floats, self._parts(g.clone()), strict=True):
                cotangents[at] = part
            returned = self.function.backward(ctx, *cotangents)
            gradients = returned if isinstance(returned, tuple) else (returned,)
            if len(gradients) < self.count or any(x is not None for x in gradients[self.count :]):
                name = self.function.__name__
                raise UsageError(f"{name}.backward must return {self.count} gradients, not {len(gradients)}")
            return [None if x is None else current(as_tensor(x)) for x in gradients]

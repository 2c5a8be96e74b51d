"""Gradients of results that have been computed, as in PyTorch: `backward`, `autograd.grad`, and a tensor's hooks."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd.engine import backpropagate, history
from tensorlite.autograd.modes import enable_grad, mode, no_grad, plain_numpy
from tensorlite.autograd.ops.dtypes import clone
from tensorlite.autograd.pins import Pin, writable
from tensorlite.autograd.primitive import method, set_method
from tensorlite.autograd.releasing import release
from tensorlite.autograd.storage import current, is_variable, note_write
from tensorlite.autograd.tensor import Constant, Fresh, Operand, Tensor, as_tensor, read, values_of, wrap
from tensorlite.errors import CaptureError, ShapeError, UsageError

Several = Tensor | Iterable[Tensor]
_accumulating = threading.Lock()


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, Tensor) else list(given)


def _gradients(
    outputs: Several, cotangents: Any, inputs: list[Tensor] | None, create_graph: bool, retain_graph: bool | None
) -> dict[Tensor, Tensor]:
    """Those of the `inputs`, or of all the leaves."""
    ends, seeds = [*map(current, _listed(outputs))], dict[Tensor, Tensor]()
    with mode.set("grad_enabled", create_graph):
        for y, given in zip(ends, [None] * len(ends) if cotangents is None else _listed(cotangents), strict=True):
            seeds[y] = seeds[y] + _seed(y, given) if y in seeds else _seed(y, given)
        order = history(ends)
        gradients = backpropagate(order, seeds, set(filter(is_variable, order) if inputs is None else inputs))
    if not (retain_graph or create_graph or mode.recordings):
        release(order)
    return gradients


def _seed(y: Tensor, given: Operand | None) -> Tensor:
    if not y.requires_grad:
        raise UsageError("this tensor depends on none made with requires_grad=True, or was computed under no_grad")
    if given is None and y.size != 1:
        raise ShapeError(f"backward needs a single number or a cotangent, and this tensor has shape {y.shape}")
    seed = Constant(np.ones(y.shape, y.dtype)) if given is None else current(as_tensor(given)).astype(y.dtype)
    if seed.shape != y.shape:
        raise ShapeError(f"the cotangent has shape {seed.shape}, but the tensor has {y.shape}")
    return seed


def backward(
    tensors: Several, grad_tensors: Any = None, retain_graph: bool | None = None, create_graph: bool = False,
    inputs: Several | None = None,
) -> None:  # fmt: skip
    """Add the gradient of `(tensors * grad_tensors).sum()` to `.grad` of each leaf, or of the `inputs`."""
    wanted = None if inputs is None else [*map(current, _listed(inputs))]
    gradients, taken = _gradients(tensors, grad_tensors, wanted, create_graph, retain_graph), set()
    for leaf, gradient in gradients.items():
        _accumulate(leaf, gradient, own=isinstance(gradient, Fresh) and gradient not in taken)
        taken.add(gradient)


def _accumulate(x: Tensor, gradient: Tensor, own: bool = False) -> None:
    """`.grad` has memory of its own, so that it can be changed in place."""
    with _accumulating:
        if gradient.requires_grad:
            with enable_grad():
                x.grad = clone(gradient) if x.grad is None else x.grad + gradient
        elif x.grad is None and own and x.role == "parameter":  # it lies as the plan has the parameter
            x.grad = wrap(gradient.array)
            x.grad._values = Pin(gradient.array, turned=not gradient.array.flags.c_contiguous)
        elif x.grad is None:
            x.grad = wrap(np.array(values_of(gradient), order="C", copy=None if own else True))
        elif isinstance(x.grad._values, Pin) and not (x.grad.requires_grad or mode.scope or mode.recordings):
            np.add(total := writable(x.grad), values_of(gradient), out=total)
            note_write(x.grad)
        else:
            with no_grad(), plain_numpy():
                x.grad += gradient


@method("backward")
def _backward(output: Tensor, gradient: Operand | None = None, *given: Any, **options: Any) -> None:
    backward(output, [options.pop("cotangent", gradient)], *given, **options)


def grad(
    outputs: Several, inputs: Several = (), grad_outputs: Any = None, retain_graph: bool | None = None,
    create_graph: bool = False, only_inputs: bool = True, allow_unused: bool | None = None, *,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    """The gradient of `(outputs * grad_outputs).sum()` for each of the `inputs`. No `.grad` is touched."""
    if callable(outputs) or not (wanted := [*map(current, _listed(inputs))]):
        raise UsageError(
            "autograd.grad takes computed outputs and their inputs; for a function's gradient, use tl.grad"
        )
    if not all(x.requires_grad for x in wanted):
        raise UsageError("an input does not require a gradient; call its requires_grad_() before the forward pass")
    gradients = _gradients(outputs, grad_outputs, wanted, create_graph, retain_graph)
    if (unused := [at for at, x in enumerate(wanted) if x not in gradients]) and not (
        allow_unused or materialize_grads
    ):
        raise UsageError(f"the outputs do not depend on input {unused[0]}; pass allow_unused=True to get None for it")
    with mode.set("grad_enabled", create_graph):
        zeros = {wanted[at]: np.zeros(wanted[at].shape, wanted[at].dtype) for at in unused if materialize_grads}
        found: dict[Tensor, Any] = {**gradients, **zeros}
        return tuple(clone(found[x]) if x in found else None for x in wanted)


class Handle(NamedTuple):
    """What registering a hook returns. As a block, it removes the hook at its end."""

    hooks: list[Any]
    hook: Any

    def remove(self) -> None:
        self.hooks[:] = [one for one in self.hooks if one is not self.hook]

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


@method()
def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Handle:
    """`hook` is called with the gradient of `x`, and what it returns takes that one's place."""
    if mode.tracer:
        raise CaptureError("code that registers a hook on a tensor cannot be captured")
    if not current(x).requires_grad:
        raise UsageError("this tensor requires no gradient, so a hook on it would never be called")
    read(x)  # its graph ends here, so that the walk comes by
    hooks = x.hooks = x.hooks if isinstance(x.hooks, list) else []
    hooks.append(own := functools.partial(hook))
    return Handle(hooks, own)


@method()
def retain_grad(x: Tensor) -> None:
    """Have `backward` fill `.grad` of a tensor that is no leaf."""
    if not is_variable(current(x)) and not x.retains_grad:
        reference, x.retains_grad = weakref.ref(x), True
        register_hook(x, lambda g: None if (y := reference()) is None else _accumulate(y, g))


class GradFn(NamedTuple):
    """What `grad_fn` shows of a result's history."""

    result: Tensor

    def name(self) -> str:
        return f"{self.result.op.name.title().replace('_', '')}Backward" if self.result.op else ""

    @property
    def next_functions(self) -> Sequence[tuple["GradFn | None", int]]:
        return tuple((x.grad_fn, 0) for x in self.result.inputs)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


set_method("is_leaf", property(lambda x: not (current(x).requires_grad and current(x).inputs)))
set_method("grad_fn", property(lambda x: None if x.is_leaf else GradFn(x)))

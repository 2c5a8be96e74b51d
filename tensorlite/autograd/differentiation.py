"""The ways to ask for a gradient: `backward`, `grad` and `value_and_grad`; and `gradcheck`, to doubt one."""

import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tensorlite.autograd.engine import backpropagate, history
from tensorlite.autograd.modes import mode, no_grad
from tensorlite.autograd.ops.dtypes import identity
from tensorlite.autograd.primitive import method
from tensorlite.autograd.tensor import Constant, Fresh, Operand, Tensor, as_tensor, values_of
from tensorlite.errors import ShapeError, UsageError

_accumulating = threading.Lock()


@method()
def backward(output: Tensor, cotangent: Operand | None = None, retain_graph: bool = True) -> None:
    """Add the gradient of `(output * cotangent).sum()` to `.grad` of each tensor made with `requires_grad=True`."""
    if not output.requires_grad:
        raise UsageError("this tensor depends on none made with requires_grad=True, or was computed under no_grad")
    if cotangent is None and output.size != 1:
        raise ShapeError(f"backward needs a single number or a cotangent, and this tensor has shape {output.shape}")
    seed = np.ones(output.shape) if cotangent is None else values_of(cotangent)
    if seed.shape != output.shape:
        raise ShapeError(f"the cotangent has shape {seed.shape}, but the tensor has {output.shape}")
    order = history([output])
    leaves = {x for x in order if x.requires_grad and not x.inputs}
    with no_grad():
        gradients = backpropagate(order, Constant(seed, dtype=output.dtype), leaves)
    with _accumulating:
        taken = set()
        for leaf, gradient in gradients.items():  # `.grad` owns its memory, so that it can be clipped in place
            own = isinstance(gradient, Fresh) and gradient not in taken
            taken.add(gradient)
            values = gradient.numpy() if leaf.grad is None else leaf.grad.data + gradient.numpy()
            leaf.grad = Tensor(np.array(values, order="C", copy=None if own or leaf.grad is not None else True))


def map_nested(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply `function` to everything inside nested lists, tuples and dicts."""
    if isinstance(nest, dict):
        return {name: map_nested(function, item) for name, item in nest.items()}
    if isinstance(nest, (list, tuple)):
        return getattr(nest, "_make", type(nest))([map_nested(function, item) for item in nest])
    return function(nest)


def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Tensor, Any]]:
    """Turn a function that returns one number into one that returns that number and its gradient.

    The gradient is taken for argument `argnums`, or as a tuple for several. An argument can be a tensor, an array, a
    number, or lists, tuples and dicts of them; its gradient is nested alike. No `.grad` is touched.
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    def evaluate(*given: Any, **keywords: Any) -> tuple[Tensor, Any]:
        if not all(-len(given) <= position < len(given) for position in positions):
            raise UsageError(f"argnums is {argnums}, but the function was given {len(given)} arguments by position")
        arguments, variables = list(given), set()

        def watch(argument: Operand) -> Tensor:
            x = as_tensor(argument)
            variable = identity(x if x.dtype.kind == "f" else x.astype(np.float64))
            variable.requires_grad = True
            variables.add(variable)
            return variable

        with mode.set("grad_enabled", True):
            for position in positions:
                arguments[position] = map_nested(watch, arguments[position])
            value = function(*arguments, **keywords)
        value, gradients = _differentiate(value, variables)
        results = tuple(map_nested(gradients.get, arguments[position]) for position in positions)
        return value, results[0] if isinstance(argnums, int) else results

    return evaluate


def _inherits(y: Tensor) -> bool:
    """Whether `y` has an input that requires a gradient."""
    return any(map(attrgetter("requires_grad"), y.inputs))


def _differentiate(value: Any, variables: set[Tensor]) -> tuple[Tensor, dict[Tensor, Tensor]]:
    if isinstance(value, (tuple, list, dict, type(None))) or (value := as_tensor(value)).size != 1:
        found = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
        raise ShapeError(f"grad needs a function that returns a single number, not {found}")
    order = history([value], stop=variables)
    # The gradient keeps a history only if someone further out could differentiate it. So `x -= grad(f)(x)` stays flat.
    nested = any(map(_inherits, variables)) or any(
        x.requires_grad and not (x in variables or _inherits(x)) for x in order
    )
    keep_history = mode.set("recordings", (*mode.recordings, []))  # of the masks and constants too, for `cut`
    with keep_history if nested and mode.grad_enabled else no_grad():
        found_gradients = backpropagate(order, Constant(np.ones(value.shape, value.dtype)), variables)
        zeros = {x: Tensor(np.zeros(x.shape, x.dtype)) for x in variables if x not in found_gradients}
        return identity(value), found_gradients | zeros


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Like `value_and_grad`, for the gradient alone. `grad(grad(f))` is the second derivative, and so on."""
    evaluate = value_and_grad(function, argnums)
    return lambda *arguments, **keywords: evaluate(*arguments, **keywords)[1]


def gradcheck(
    function: Callable[..., Any],
    *inputs: Operand,
    order: int = 1,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-4,
) -> bool:
    """Compare derivatives up to `order` with central differences, in float64, under a random cotangent.

    Return True, or raise an AssertionError that names the input and the element. Integer and boolean inputs are passed
    on unchanged. The function may return one tensor or several.
    """
    arrays = [np.array(values_of(x), np.float64 if as_tensor(x).dtype.kind == "f" else None) for x in inputs]
    positions = [position for position, array in enumerate(arrays) if array.dtype.kind == "f"]
    if not positions:
        raise UsageError("gradcheck needs at least one floating-point input")

    def projected(*arguments: Operand) -> Any:
        outputs, generator = function(*map(as_tensor, arguments)), np.random.default_rng(order)
        outputs = map(as_tensor, outputs if isinstance(outputs, (tuple, list)) else [outputs])
        return sum((y * generator.standard_normal(y.shape)).sum() for y in outputs)

    for position, gradient in zip(positions, grad(projected, positions)(*arrays), strict=True):
        array = arrays[position]
        for element in np.ndindex(array.shape):
            centre, sides = array[element], []
            for step in (eps, -eps):
                array[element] = centre + step
                sides.append(float(projected(*arrays)))
            array[element] = centre
            found, expected = gradient.data[element], (sides[0] - sides[1]) / (2 * eps)
            if not abs(found - expected) <= atol + rtol * abs(expected):
                raise AssertionError(
                    f"input {position}, element {element}: the rules give {found:.8g}, but differences {expected:.8g}"
                )
    return order <= 1 or gradcheck(grad(projected, positions), *arrays, order=order - 1, eps=eps, atol=atol, rtol=rtol)

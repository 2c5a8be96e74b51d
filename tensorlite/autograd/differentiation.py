"""Derivatives of functions: `grad`, `value_and_grad` and `jvp`; and `gradcheck`, to doubt one."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tensorlite.autograd.engine import backpropagate, history
from tensorlite.autograd.modes import enable_grad, mode, no_grad
from tensorlite.autograd.ops.dtypes import clone, identity
from tensorlite.autograd.storage import current
from tensorlite.autograd.tensor import Constant, Operand, Tensor, as_tensor, values_of, wrap
from tensorlite.errors import ShapeError, UsageError


def map_nested(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply `function` to everything inside nested lists, tuples and dicts."""
    if isinstance(nest, dict):
        return {name: map_nested(function, item) for name, item in nest.items()}
    if isinstance(nest, (list, tuple)):
        return getattr(nest, "_make", type(nest))([map_nested(function, item) for item in nest])
    return function(nest)


def leaves_of(nest: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, nest)
    return found


def _watched(argument: Operand) -> Tensor:
    """A tensor to differentiate by. Python's numbers keep their double precision."""
    x = as_tensor(argument)
    variable = identity(x if x.dtype.kind == "f" else x.astype(np.float64))
    variable.requires_grad = True
    return variable


def _first_version(x: Tensor) -> Tensor:
    """An argument, before the function changed it in place."""
    while x.earlier is not None:
        x = x.earlier
    return x


def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Tensor, Any]]:
    """Turn a function that returns one number into one that returns that number and its gradient.

    The gradient is taken for argument `argnums`, or as a tuple for several. An argument can be a tensor, an array, a
    number, or lists, tuples and dicts of them; its gradient is nested alike. No `.grad` is touched.
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    def evaluate(*given: Any, **keywords: Any) -> tuple[Tensor, Any]:
        if not all(-len(given) <= position < len(given) for position in positions):
            raise UsageError(f"argnums is {argnums}, but the function was given {len(given)} arguments by position")
        arguments = list(given)
        with enable_grad():
            for position in positions:
                arguments[position] = map_nested(_watched, arguments[position])
            value = function(*arguments, **keywords)
        variables = map_nested(_first_version, tuple(arguments[position] for position in positions))
        value, gradients = _differentiate(value, set(leaves_of(variables)))
        results = map_nested(gradients.get, variables)
        return value, results[0] if isinstance(argnums, int) else results

    return evaluate


def _inherits(y: Tensor) -> bool:
    """Whether `y` has an input that requires a gradient."""
    return any(map(attrgetter("requires_grad"), y.inputs))


def _is_nested(order: list[Tensor], variables: set[Tensor]) -> bool:
    """True if someone further out could differentiate a result. Others keep no history, so a descent stays flat."""
    return any(map(_inherits, variables)) or any(
        x.requires_grad and not (x in variables or _inherits(x)) for x in order
    )


def _differentiate(value: Any, variables: set[Tensor]) -> tuple[Tensor, dict[Tensor, Tensor]]:
    if isinstance(value, (tuple, list, dict, type(None))) or (value := current(as_tensor(value))).size != 1:
        found = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
        raise ShapeError(f"grad needs a function that returns a single number, not {found}")
    order = history([value], stop=variables)
    nested = _is_nested(order, variables)
    keep_history = mode.set("recordings", (*mode.recordings, []))  # of the masks and constants too, for `cut`
    with keep_history if nested and mode.grad_enabled else no_grad():
        found_gradients = backpropagate(order, {value: Constant(np.ones(value.shape, value.dtype))}, variables)
        zeros = {x: wrap(np.zeros(x.shape, x.dtype)) for x in variables if x not in found_gradients}
        return identity(value), {x: clone(gradient) for x, gradient in found_gradients.items()} | zeros


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Like `value_and_grad`, for the gradient alone. `grad(grad(f))` is the second derivative, and so on."""
    evaluate = value_and_grad(function, argnums)
    return lambda *arguments, **keywords: evaluate(*arguments, **keywords)[1]


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative in the direction of `tangents`. Both may be nested.

    The gradient under a cotangent u is linear in u. Its product with the tangents has that derivative as its gradient.
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise UsageError("jvp takes the arguments and their tangents as tuples, as in jvp(f, (x,), (dx,))")
    shapes = [[np.shape(x) for x in leaves_of(nest)] for nest in (primals, tangents)]
    if shapes[0] != shapes[1]:
        raise ShapeError(f"the tangents have the shapes {shapes[1]}, but the arguments {shapes[0]}")
    with enable_grad():
        variables = map_nested(_watched, list(primals))
        outputs = map_nested(lambda y: current(as_tensor(y)), function(*variables))
    sources = [*map(_first_version, leaves_of(variables))]
    order = history(leaves_of(outputs), stop=set(sources))

    def pulled_back(cotangents: Any) -> Any:
        seeds: dict[Tensor, Any] = {}
        for y, u in zip(leaves_of(outputs), leaves_of(cotangents), strict=True):
            seeds[y] = seeds[y] + u if y in seeds else u
        gradients, pairs = backpropagate(order, seeds, set(sources)), zip(sources, leaves_of(tangents), strict=True)
        return sum((gradients[x] * tangent).sum() for x, tangent in pairs if x in gradients)

    derivatives = grad(pulled_back)(map_nested(lambda y: np.zeros(y.shape, y.dtype), outputs))
    with mode.set("grad_enabled", mode.grad_enabled and _is_nested(order, {*sources})):
        kept = any(isinstance(x, Tensor) and x.requires_grad for x in leaves_of(tangents))
        return map_nested(identity, outputs), derivatives if kept else map_nested(identity, derivatives)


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
    if len(inputs) == 1 and isinstance(inputs[0], tuple) and any(isinstance(x, Tensor) for x in inputs[0]):
        inputs = inputs[0]  # as PyTorch takes them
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
            found, expected = values_of(gradient)[element], (sides[0] - sides[1]) / (2 * eps)
            if not abs(found - expected) <= atol + rtol * abs(expected):
                raise AssertionError(
                    f"input {position}, element {element}: the rules give {found:.8g}, but differences {expected:.8g}"
                )
    return order <= 1 or gradcheck(grad(projected, positions), *arrays, order=order - 1, eps=eps, atol=atol, rtol=rtol)

"""Making templates: by capturing a function, or by cutting a piece out of a computation that has already run.

Capture is abstract. The function runs on placeholders that have a shape and a dtype but no values, every op is noted
in place of being computed, and the template is cut from those notes. So it costs neither arithmetic nor memory.
"""

import pickle
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.engine import history
from tensorlite.autograd.lazy import inferred
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.dtypes import detach_op
from tensorlite.autograd.storage import Scope, current, settle
from tensorlite.autograd.tensor import NUMBERS, Constant, Operand, Spec, Valueless, as_tensor, wrap
from tensorlite.errors import CaptureError, users_line
from tensorlite.graph.context import KEY, shard_context
from tensorlite.graph.surroundings import Surroundings
from tensorlite.graph.template import Node, Template

__all__ = ["capture", "cut", "record"]


class Placeholder(Valueless):
    """A tensor without values. `line` is where it was computed, and `pickled` has the settings of a built-in op."""

    abstract = True

    def __init__(self, spec: Spec, requires_grad: bool = False, line: str = "", pickled: bytes = b"") -> None:
        self._shape, self.dtype = spec
        self.requires_grad, self.line, self.pickled = requires_grad, line, pickled

    @property  # type: ignore[misc]
    def array(self) -> np.ndarray:
        raise CaptureError("a tensor that is made during capture has no values to read, then or afterwards")

    def __repr__(self) -> str:
        return f"Placeholder({spec_of(self)})"


class Number(Placeholder):
    """Stands for a bare number, which takes the precision of the tensor beside it. Arithmetic on numbers gives one."""

    weak = True


def _among_numbers(name: str) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        result = getattr(Tensor, name)(*operands)
        if isinstance(result, Placeholder) and all(isinstance(x, (Number, *NUMBERS)) for x in operands):
            result.__class__ = Number
        return result

    return method


for _name in ("neg", "abs", *(side + op for op in ("add", "sub", "mul", "truediv", "pow") for side in ("", "r"))):
    setattr(Number, f"__{_name}__", _among_numbers(f"__{_name}__"))
for _name in ("add", "sub", "mul", "truediv", "pow", "floordiv", "mod"):  # a number is never changed in place
    setattr(Number, f"__i{_name}__", getattr(Number, f"__{_name}__"))


def spec_of(example: Operand | Spec) -> Spec:
    x = example if isinstance(example, Spec) else as_tensor(example)
    return Spec(tuple(x.shape), np.dtype(x.dtype))


def folded(x: Tensor) -> Tensor | None:
    """The values of a placeholder that is computed from constants alone, such as a causal mask."""
    order = history([x := current(x)])
    if not all(y.inputs or isinstance(y, Constant) for y in order):
        return None
    values: dict[Tensor, Any] = {}
    for y in order:
        values[y] = y.op.forward(*map(values.get, y.inputs), **y.settings) if y.op else y.array
    return wrap(np.array(values[x]))


def _placeholders(examples: Iterable[Operand | Spec]) -> list[Tensor]:
    """Whoever applies the template may want any float input's gradient, so they all require one."""
    return [Placeholder(spec, requires_grad=spec.dtype.kind == "f") for spec in map(spec_of, examples)]


@contextmanager
def record() -> Iterator[list[Tensor]]:
    """List the results of the ops that this thread applies in the block, in order.

    Each has its `.op`, `.inputs` and `.settings`, whether or not it requires a gradient. Blocks can be nested.
    """
    results: list[Tensor] = []
    with mode.set("recordings", (*mode.recordings, results)):
        yield results
    settle(results)


def _infer(op: Op, inputs: tuple[Tensor, ...], settings: dict[str, Any]) -> Tensor:
    if not op.built_in:
        return Placeholder(op.infer(*map(spec_of, inputs), **settings), line=users_line())
    pickled = pickle.dumps(settings) if settings else b""
    return Placeholder(inferred(op, pickled, *[(x._shape, x.dtype) for x in inputs]), False, users_line(), pickled)


@contextmanager
def _tracing(scope: Scope | None = None) -> Iterator[list[Tensor]]:
    before = mode.tracer, mode.grad_enabled, mode.recordings, mode.scope, mode.following
    results: list[Tensor] = []
    mode.tracer, mode.grad_enabled, mode.recordings, mode.scope, mode.following = _infer, True, (results,), scope, True
    try:
        yield results
    finally:
        mode.tracer, mode.grad_enabled, mode.recordings, mode.scope, mode.following = before
    settle(results)


def _listed(tensors: Any) -> list[Tensor]:
    items = tensors if isinstance(tensors, (tuple, list)) else [tensors]
    for item in items:
        if not isinstance(item, (Tensor, np.ndarray, np.generic, int, float)):
            raise CaptureError(f"a template's inputs and outputs are tensors, or one tuple of them; not {item!r}")
    return [current(as_tensor(item)) for item in items]


def _reached(outputs: Iterable[Tensor], inputs: Sequence[Tensor], computed: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that the outputs read, other than `inputs` and those `computed`, in the order of their first use."""
    outputs, inside = list(outputs), set(computed)
    order = history(outputs, stop={x for y in inside for x in y.inputs}.union(outputs) - inside)
    read = dict.fromkeys([*(x for y in order if y in inside for x in y.inputs), *outputs])
    known = inside.union(inputs)
    return [x for x in read if x not in known]


def _assemble(inputs: list[Tensor], outputs: list[Tensor], outside: list[Tensor], returns_tuple: bool) -> Template:
    """Number the values between `inputs` and `outputs`. The tensors `outside` become constants."""
    if len(set(inputs)) != len(inputs):
        raise CaptureError("the same tensor is listed twice among a template's inputs")
    for x in outside:
        if x.requires_grad:
            raise CaptureError(
                f"the outputs depend on a trainable tensor, {spec_of(x)}, that is not an input, and a template would "
                "freeze it; list it as an input (capture takes parameters=...), or detach() it beforehand"
            )
    numbers = {x: number for number, x in enumerate([*inputs, *outside])}
    specs, nodes = dict(enumerate(map(spec_of, numbers))), []

    def append(op: Op, operands: tuple[int, ...], settings: dict[str, Any], like: Tensor) -> int:
        nodes.append(Node(op, operands, len(specs), settings))
        specs[len(specs)] = spec_of(like)
        return nodes[-1].output

    for y in history(outputs, stop=numbers):
        if y.op and y not in numbers:
            numbers[y] = append(y.op, tuple(numbers[x] for x in y.inputs), y.settings, y)
            if _ran_under_no_grad(y):
                numbers[y] = append(detach_op, (numbers[y],), {}, y)
    constants = {numbers[x]: x.array.copy() for x in outside}
    results = tuple(numbers[y] for y in outputs)
    lines = {number: y.line for y, number in numbers.items() if isinstance(y, Placeholder)}
    return Template(specs, tuple(range(len(inputs))), results, constants, tuple(nodes), returns_tuple, lines)


def _ran_under_no_grad(y: Tensor) -> bool:
    if y.op is None or y.requires_grad or y.dtype.kind != "f":
        return False
    return any(x.requires_grad and y.op.rule(position) for position, x in enumerate(y.inputs))


def capture(function: Callable[..., Any], *examples: Operand | Spec, parameters: Iterable[Tensor] = ()) -> Template:
    """The template of `function`, for arguments with the shapes and dtypes of `examples`.

    `parameters` lists tensors that the function reaches by itself, such as a model's; they become further inputs, after
    the examples. Any other tensor that it reaches is copied as a constant, or refused if it is trainable.
    """
    arguments = _placeholders(examples)
    with _tracing(scope := Scope()) as computed:
        outputs = _listed(returned := function(*arguments))
    if any(x not in set(arguments) for x in scope.changes()):
        raise CaptureError("a template cannot update buffers; call .eval() on the model first, or use tl.compile")
    inputs = [*arguments, *parameters]
    return _assemble(inputs, outputs, _reached(outputs, inputs, computed), isinstance(returned, (tuple, list)))


def cut(inputs: Tensor | Sequence[Tensor], outputs: Tensor | Sequence[Tensor]) -> Template:
    """The template of what was computed from `inputs` to `outputs`.

    It is read from the outputs' history. Tensors have one if they require a gradient or were computed inside `record`.
    """
    starts, ends = _listed(inputs), _listed(outputs)
    stop = set(starts)
    outside = [x for x in history(ends, stop) if not x.serial and x not in stop]
    for x in outside:
        if x.op:
            raise CaptureError(
                f"a result of {x.op.name}, {spec_of(x)}, kept no history, so it is unknown whether it depends on the "
                "inputs; compute it inside `with tl.record():`, or list it as an input"
            )
    return _assemble(starts, ends, outside, isinstance(outputs, (tuple, list)))


class Trace(NamedTuple):
    """A function made pure: all that it reads is an input of `template`, and all that it changes is an output."""

    template: Template  # (*examples, random key, *free) → (*the function's outputs, *new values of `updated`)
    free: tuple[Tensor, ...]  # what it reached by itself: parameters, buffers and any other Tensor
    updated: tuple[Tensor, ...]
    returns_tuple: bool  # whether the function returned a tuple or a list


class Tape:
    """One run of a function on placeholders: the `inputs`, the results that it `computed` in order, its `outputs`.

    The last outputs are the new values of what it `updated` in place. A change to an argument counts only if asked for.
    """

    def __init__(
        self, function: Callable[..., Any], *examples: Operand | Spec, changing_arguments: bool = False
    ) -> None:
        *arguments, key = self.inputs = _placeholders([*examples, KEY])
        for argument, example in zip(arguments, examples, strict=True):
            if isinstance(example, NUMBERS):
                argument.__class__ = Number
        with _tracing() as self.computed, shard_context(key) as context:
            results, changes = _listed(returned := function(*arguments)), context.changes()
        if not changing_arguments:
            changes = {x: values for x, values in changes.items() if not x.abstract}
        self.outputs, self.updated = [*results, *changes.values()], tuple(changes)
        self.returns_tuple, self.with_gradient = isinstance(returned, (tuple, list)), context.with_gradient

    def trace(self, variable: Container[Tensor] = ()) -> Trace:
        """Numbers and arrays that the function read become constants, or inputs if they are among the `variable`."""
        reached = _reached(self.outputs, self.inputs, self.computed)
        if any(isinstance(x, Placeholder) for x in reached):
            raise CaptureError("a forward pass that reads a result of an earlier pass cannot be captured")
        constants = dict.fromkeys(x for x in reached if isinstance(x, Constant) and x not in variable)
        free = [x for x in reached if x not in constants]
        template = _assemble(self.inputs + free, self.outputs, list(constants), returns_tuple=True)
        return Trace(template, tuple(free), self.updated, self.returns_tuple)


def without_draws(run: Callable[[], Tape], surroundings: Surroundings) -> Tape:
    for _ in range(3):  # the function moves a generator every time, and another thread only by chance
        states = surroundings.generator_states()
        with surroundings.noting_entropy() as unseeded:
            tape = run()
        if not unseeded and surroundings.generator_states() == states:
            return tape
    raise CaptureError("code that draws from `random` or `np.random` cannot be captured, since each call draws anew")


def trace(function: Callable[..., Any], *examples: Operand | Spec) -> Trace:
    """Capture a function without counting as a call of it: any Python state that it changes is put back."""
    surroundings = Surroundings(function)

    def run() -> Tape:
        with surroundings.kept():
            return Tape(function, *examples)

    return without_draws(run, surroundings).trace()


def rule_template(node: Node, specs: Any, needed: Sequence[bool]) -> Template:
    """A node's gradient rules: (cotangent, its output, *its inputs) → the gradients of the `needed` inputs.

    `specs` maps values to their Specs. An input can be needed only where `node.op.rule(position)` is not None.
    """

    def rules(g: Tensor, y: Tensor, *inputs: Tensor) -> list[Tensor]:
        positions = [position for position, wanted in enumerate(needed) if wanted]
        return node.op.gradients(positions, g, y, inputs, node.settings)

    return capture(rules, *[specs[value] for value in (node.output, node.output, *node.inputs)])

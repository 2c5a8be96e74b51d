"""Whether compiled code still holds: the function is traced again, and its graph is compared with those seen before.

This finds any change, however the function reads it. Arrays and tensors are inputs of a plan, so their values may
change freely. A number is built into the kernels until it is seen to change, and is an input from then on.
"""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, Generic, TypeVar, cast

from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import Constant, Spec
from tensorlite.compiler.tracing.code import Code, MemoryName, renamed
from tensorlite.compiler.tracing.code import ConstantArray as Array
from tensorlite.compiler.tracing.symbols import Tracer
from tensorlite.graph.capture import Placeholder, Tape, Trace, rule_template, spec_of
from tensorlite.graph.surroundings import PLAIN
from tensorlite.graph.template import Node

MOST_GRAPHS = 256  # that a cache keeps
Built = TypeVar("Built")


class Signature:
    """A tape, split into its `graph`, which can be compared, and the `leaves` that the graph reads from outside."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.leaves = tape, list[Tensor]()
        numbers = {x: number for number, x in enumerate(tape.inputs)}
        graph: list[Any] = [(x._shape, x.dtype, type(x)) for x in tape.inputs]
        own_ops: dict[Hashable, Hashable] = {}

        def number(x: Tensor) -> int:
            if x not in numbers:
                numbers[x] = len(numbers)
                self.leaves.append(x)
                graph.append((x._shape, x.dtype, type(x), x.requires_grad))
            return numbers[x]

        for y in cast(list[Placeholder], tape.computed):
            what = (y.op, y.pickled) if y.op and y.op.built_in else _own_op(y, own_ops)
            graph.append((what, y.requires_grad, *[numbers.get(x) or number(x) for x in y.inputs]))
            numbers[y] = len(numbers)
        graph.append((tape.returns_tuple, len(tape.updated), *map(number, (*tape.outputs, *tape.updated))))
        self.graph = tuple(graph)

    def numbers(self) -> dict[int, bytes]:
        """The values of the leaves that are bare numbers, by position."""
        return {at: x.array.tobytes() for at, x in enumerate(self.leaves) if type(x) is Constant and x.array.size == 1}


@dataclass
class _Entry(Generic[Built]):
    numbers: dict[int, bytes]  # those that have never changed
    free: list[int] = field(default_factory=list)  # the positions of the trace's free tensors among the leaves
    built: Built | None = None


class GraphCache(Generic[Built]):
    """What was built for each of the latest graphs."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry[Built]] = OrderedDict()

    def meet(self, signature: Signature) -> bool:
        """Whether this graph was met before."""
        known = (None, signature.graph) in self._entries
        self._entry(signature, None)
        return known

    def get(
        self, signature: Signature, build: Callable[[Trace], Built], key: Hashable = None
    ) -> tuple[Built, list[Tensor]]:
        """What `build` made of an equal graph under this key, and the tensors that stand for its `free` ones now."""
        entry, leaves = self._entry(signature, key), signature.leaves
        if changed := [at for at, value in entry.numbers.items() if leaves[at].array.tobytes() != value]:
            entry.numbers, entry.built = {at: x for at, x in entry.numbers.items() if at not in changed}, None
        if entry.built is None:
            positions = {x: at for at, x in enumerate(leaves)}
            traced = signature.tape.trace(variable={x for x, at in positions.items() if at not in entry.numbers})
            entry.free, entry.built = [positions[x] for x in traced.free], build(traced)
        return entry.built, [leaves[at] for at in entry.free]

    def _entry(self, signature: Signature, key: Hashable) -> _Entry[Built]:
        if (entry := self._entries.pop(name := (key, signature.graph), None)) is None:
            entry = _Entry(signature.numbers())
        self._entries[name] = entry
        if len(self._entries) > MOST_GRAPHS:
            self._entries.popitem(last=False)
        return entry


def _own_op(y: Tensor, known: dict[Hashable, Hashable]) -> Hashable:
    """An op of the user's is known by the code that it gives, since its functions may read values that change."""
    assert y.op
    specs = [*map(spec_of, (*y.inputs, y))]
    node = Node(y.op, tuple(range(len(y.inputs))), len(y.inputs), y.settings)
    if (key := (y.op, _settings(node), *specs)) not in known:
        needed = [x.requires_grad and bool(y.op.rule(position)) for position, x in enumerate(y.inputs)]
        known[key] = y.op.name, *key[1:], _forward(node, specs), _rules(node, specs, needed) if any(needed) else None
    return known[key]


def _settings(node: Node) -> Hashable:
    try:
        return pickle.dumps(node.settings)
    except Exception:  # such as a lambda
        return tuple(map(_identity, node.settings.values()))


def _identity(value: Any) -> Hashable:
    """A function that is defined anew at each call is still the same one. A plan keeps alive what has an id here."""
    if isinstance(value, FunctionType):
        enclosed = [*(value.__defaults__ or ()), *(cell.cell_contents for cell in value.__closure__ or ())]
        return value.__code__, *(x if isinstance(x, PLAIN) else id(x) for x in enclosed)
    return value if isinstance(value, (*PLAIN, MethodType)) else id(value)


def _forward(node: Node, specs: Any) -> Hashable:
    """Its loops; or the function itself if a plan would call that, as it has no kernel or draws random numbers."""
    try:
        first, second = (_loops(node, [specs[value] for value in node.inputs]) for _ in range(2))
    except Exception:
        return _identity(node.op.forward)
    return first if first == second else _identity(node.op.forward)


def _loops(node: Node, specs: list[Spec]) -> Hashable:
    def contents(memory: Any) -> Any:
        return memory.array.tobytes() if isinstance(memory, Array) else memory

    tracer = Tracer(code := Code([], "y"))
    given = (tracer.array(MemoryName("x", i), *spec, range(len(spec.shape))) for i, spec in enumerate(specs))
    result = node.op.forward(*given, **node.settings)
    tracer.empty(result.shape, result.dtype).assign(result)
    return tuple(renamed(one, contents) for one in code.instructions)


def _rules(node: Node, specs: list[Spec], needed: list[bool]) -> Hashable:
    try:
        rules = rule_template(node, specs, needed)
    except Exception:  # it shows again if a gradient is wanted
        return None
    inner = (
        (one.op if one.op.built_in else _forward(one, rules.specs), one.inputs, _settings(one)) for one in rules.nodes
    )
    return rules.outputs, *inner, *((array.shape, array.tobytes()) for array in rules.constants.values())

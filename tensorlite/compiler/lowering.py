"""Writing a step's loops, by running its ops' own NumPy forwards on symbols. The backward is their captured rules.

An op whose forward makes a call that we do not know becomes a callback, which runs that very forward on arrays.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlite import loops
from tensorlite.autograd.primitive import traits
from tensorlite.autograd.tensor import Spec
from tensorlite.compiler.chains import Chain
from tensorlite.compiler.recurrence import recur
from tensorlite.compiler.steps import Body, StepOperand, count, size_of
from tensorlite.compiler.tracing.code import MemoryName, Native, Unlowerable, renamed
from tensorlite.compiler.tracing.symbols import Symbol, Tracer
from tensorlite.cpu.runtime.callbacks import Array, Callback
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.graph.capture import rule_template
from tensorlite.graph.surroundings import Surroundings
from tensorlite.graph.template import Node


class Lowering:
    """Fills a body from a chain."""

    def __init__(self, chain: Chain, body: Body) -> None:
        self.chain, self.body = chain, body
        self.tracer, self.member = Tracer(body.forward), 0
        self.tracer.recur = partial(recur, self.tracer)
        self.renames: dict[MemoryName, MemoryName] = {}
        self.checked: set[loops.Expr] = set()
        for operand in reversed((body.outputs[0], *body.inputs)):
            if operand.order is not None:
                self.tracer.orders |= {len(operand.order): operand.order}
        if body.outputs[0].order is not None:
            self.tracer.orders[body.shape] = body.outputs[0].order

    def write(self, wanted: Sequence[bool] | None = None) -> None:
        """`wanted` says which inputs' gradients are to be written here, if not all that the step gives."""
        chain, body = self.chain, self.body
        inputs = [self.operand(MemoryName("x", i), operand) for i, operand in enumerate(body.inputs)]
        results: dict[int, Symbol] = {}
        operands = []
        for self.member, (node, slots) in enumerate(zip(chain.nodes, chain.slots(), strict=True)):
            operands.append(
                [results[value] if i is None else inputs[i] for value, i in zip(node.inputs, slots, strict=True)]
            )
            results[node.output] = self.apply(node, operands[-1], chain.specs[node.output])
        for j, value in enumerate([chain.output, *chain.side_outputs]):
            if body.outputs[j].order is None:
                body.outputs[j] = body.outputs[j]._replace(order=results[value].order())
            self.deliver(MemoryName("y", j), body.outputs[j], results[value])
        if traits(chain.nodes[0].op).backward_reads != "inputs":
            results[chain.output] = self.operand(MemoryName("y"), body.outputs[0])
        if body.differentiated:
            self.differentiate(operands, results, wanted or [place is not None for place in body.dx])
        self.finish()

    def differentiate(self, operands: list[list[Symbol]], results: dict[int, Symbol], wanted: Sequence[bool]) -> None:
        chain, body, tracer = self.chain, self.body, self.tracer
        small = max(count(operand.spec) for operand in body.inputs) // 4
        body.backward.known = {
            key: leaf for key, leaf in body.forward.known.items()
            if body.scratch[leaf.detail.memory.number] <= small * leaf.dtype.itemsize
        }  # fmt: skip
        tracer.orders |= {operand.spec.shape: operand.order or () for operand in reversed(body.inputs)}
        g = self.operand(MemoryName("dy"), body.outputs[0])
        for self.member, (node, slots) in reversed(list(enumerate(zip(chain.nodes, chain.slots(), strict=True)))):
            needed = [i in chain.flows[node.output] and (slot is None or wanted[slot]) for i, slot in enumerate(slots)]
            if any(needed):
                gradients = self.rule(node, [g, results[node.output], *operands[self.member]], needed)
                tracer.code = body.backward
                for slot, gradient in zip(
                    (s for s, need in zip(slots, needed, strict=True) if need), gradients, strict=True
                ):
                    if slot is None:
                        g = gradient
                    else:
                        self.deliver(MemoryName("dx", slot), body.inputs[slot], gradient)

    def rule(self, node: Node, given: list[Symbol], needed: list[bool]) -> list[Symbol]:
        rule, body = rule_template(node, self.chain.specs, needed), self.body
        saving = traits(node.op).backward_reads == "saved"
        values = dict(zip(rule.inputs, given, strict=True))
        values |= {value: self.constant(array) for value, array in rule.constants.items()}
        late = {rule.inputs[0]}  # what depends on the cotangent
        for inner in rule.nodes:
            early = [values[value] for value in inner.inputs if value not in late]
            self.tracer.code = body.forward if saving else body.backward
            if len(early) < len(inner.inputs):
                for x in early if saving else ():
                    if any(
                        isinstance(name := leaf.detail.memory, MemoryName) and name.kind != "scratch"
                        for leaf in x.expr.loads
                    ):
                        x.expr = body.forward.kept(x.factors, x.value())
                late.add(inner.output)
                self.tracer.code = body.backward
            values[inner.output] = self.apply(
                inner, [values[value] for value in inner.inputs], rule.specs[inner.output]
            )
        return [values[value] for value in rule.outputs]

    def constant(self, array: np.ndarray) -> Symbol:
        return self.tracer.symbol(array) if array.size else self.tracer.empty(array.shape, array.dtype)

    def operand(self, name: MemoryName, operand: StepOperand) -> Symbol:
        shape, dtype = operand.spec
        if operand.number is not None:
            return self.tracer.symbol(np.frombuffer(operand.number, dtype).reshape(shape))
        return self.tracer.array(name, shape, dtype, operand.order or ())

    def deliver(self, name: MemoryName, operand: StepOperand, result: Symbol) -> None:
        """Store a result. If it is the whole of a scratch array that lies alike, that array is given its name."""
        target = self.operand(name, operand._replace(number=None))
        source = result.expr.detail.memory if result.expr.op == "load" else None
        is_scratch = isinstance(source, MemoryName) and source.kind == "scratch" and source not in self.renames
        free = is_scratch and (name.kind == "y" or source not in self.body.forward.memories())
        whole = free and self.body.scratch[source.number] == size_of(operand.spec) and result.axes == target.axes  # type: ignore[union-attr]
        if whole and result.expr is loops.load(source, result.dtype, target.expr.detail.strides):
            self.renames[source] = name  # type: ignore[index]
        else:
            target.assign(result)

    def finish(self) -> None:
        """The scratch that the backward takes over from the forward becomes outputs of the step."""
        body, shared = self.body, self.body.forward.memories() & self.body.backward.memories()
        for name in sorted(
            name for name in shared - self.renames.keys() if isinstance(name, MemoryName) and name.kind == "scratch"
        ):
            self.renames[name] = body.save(body.scratch[name.number], np.uint8).memory
        for code in (body.forward, body.backward):
            code.instructions = [renamed(one, lambda name: self.renames.get(name, name)) for one in code.instructions]

    # One node

    def apply(self, node: Node, given: list[Symbol], spec: Spec) -> Symbol:
        if not count(spec):
            return self.tracer.empty(*spec)
        restore = self.mark(given)
        try:
            if not all(x.size for x in given):
                raise Unlowerable("an empty array")
            if not node.op.built_in:
                self.check_pure(node, given, spec, restore)
            return self.trace(node, given, spec)
        except Exception as error:  # a real fault shows again, and as itself, when NumPy runs the forward
            restore()
            reason = str(error) if isinstance(error, Unlowerable) else "a call that takes only real arrays"
            self.body.in_numpy.setdefault(self.member, reason)
        result = self.tracer.empty(*spec)
        self.callback(partial(_into_last, node), [*given, result], written=True)
        return result

    def trace(self, node: Node, given: list[Symbol], spec: Spec) -> Symbol:
        self.tracer.require = partial(self.require, node, given)
        result = node.op.forward(*(x.view(x.own_axes()).read_only() for x in given), **node.settings)
        if not isinstance(result, Symbol) or result.shape != spec.shape:
            raise Unlowerable("a result that is not computed from the inputs")
        if result.dtype == np.float64:
            result.value()  # a product that has no kernel must show now
        return result.astype(spec.dtype, copy=False)

    def check_pure(self, node: Node, given: list[Symbol], spec: Spec, restore: Callable[[], None]) -> None:
        """A kernel would keep the first of any random draws, or other values that change from call to call."""
        surroundings, outcomes = Surroundings(node.op.forward), []
        states = surroundings.generator_states()
        for _ in range(2):
            result = self.trace(node, given, spec)
            outcomes.append(
                (result.expr, [one for one in self.tracer.code.instructions if not isinstance(one, Native)])
            )
            restore()
        if outcomes[0] != outcomes[1] or surroundings.generator_states() != states:
            raise Unlowerable("a value that changes from call to call")

    def mark(self, given: list[Symbol]) -> Callable[[], None]:
        """A function that undoes all that is written from now on."""
        code, scratch, checked, read = (
            self.tracer.code,
            len(self.body.scratch),
            set(self.checked),
            set(self.tracer.read),
        )
        before, exprs = (list(code.instructions), dict(code.known), code.multiply_adds), [x.expr for x in given]

        def restore() -> None:
            code.instructions, code.known, code.multiply_adds = list(before[0]), dict(before[1]), before[2]
            self.checked, self.tracer.read = set(checked), set(read)
            del self.body.scratch[scratch:]
            for x, expr in zip(given, exprs, strict=True):
                x.expr = expr

        return restore

    def require(self, node: Node, given: list[Symbol], wrong: Any) -> None:
        """Where an index is out of range, run the op in NumPy before any kernel uses it, for NumPy's own error."""
        if (key := wrong.value()) not in self.checked:
            self.checked.add(key)
            floats = {at: Spec(x.shape, x.dtype) for at, x in enumerate(given) if x.dtype.kind == "f"}
            indices = [x for at, x in enumerate(given) if at not in floats]
            self.callback(partial(_complain, node, floats), indices, flag=wrong.astype(np.uint8).max().stored())

    def callback(
        self, function: Callable[..., None], given: list[Symbol], written: bool = False, flag: Any = None
    ) -> None:
        plain = [x.stored().joined() if x.size else x for x in given]
        arrays = [Array(x.shape, x.dtype, x.steps()) for x in plain]
        views = [(x.expr.detail, x.dtype.itemsize) for x in (*plain, *([] if flag is None else [flag]))]
        places = tuple(Place(view.memory, view.offset * size) for view, size in views)
        row = Callback(function, arrays, guarded=flag is not None)
        self.tracer.code.instructions.append(Native(row, places, (len(places) - 1,) * written))


def _into_last(node: Node, *arrays: np.ndarray) -> None:
    np.copyto(arrays[-1], node.op.forward(*arrays[:-1], **node.settings))


def _complain(node: Node, floats: dict[int, Spec], *indices: np.ndarray) -> None:
    """Zeros stand for the floats, so that the check need not wait for them."""
    arrays = list(indices)
    for at, (shape, dtype) in floats.items():
        arrays.insert(at, np.broadcast_to(np.zeros((), dtype), shape))
    node.op.forward(*arrays, **node.settings)
    raise IndexError(f"an index of {node.op.name} is out of range")

"""Following a model whose graph changes as it trains, because it counts in Python or because a callback changes it."""

from collections.abc import Callable, Hashable

from tensorlite.autograd.pins import Kept, are_intact
from tensorlite.autograd.tensor import Spec
from tensorlite.compiler.retracing import Signature
from tensorlite.errors import CaptureError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.parallel.eager import Eager


class Guard:
    """Traces the step again and compares. If what was bound no longer holds, it calls `on_change(new_graph)`.

    A step that changed neither its graph nor any Python state will be the same the next time. From then on the model is
    `settled`, and is traced only when `changed` is asked.
    """

    def __init__(self, eager: Eager, on_change: Callable[[bool], None]) -> None:
        self.eager, self._on_change = eager, on_change
        self.settled, self._step, self._moved = False, -1, False
        self._examples: tuple[Spec, ...] = ()
        self._graph: Hashable = None
        self._values: list[Hashable] = []

    @property
    def captured(self) -> bool:
        return self._graph is not None

    def watch(self, *examples: Spec) -> None:
        """Note the graph of a step on such a batch, before any is taken."""
        self._examples = examples
        first, second = (self._trace(lasting=False) for _ in range(2))
        self.eager.unsteady = first != second
        self._graph, self._values = (None, []) if self.eager.unsteady else first

    def begin_step(self, step: int, *examples: Spec) -> None:
        """Make this step's one call of the model's Python. Calling it again within the step does nothing."""
        if step != self._step:
            self.end_step()
        if step != self._step and not self.settled:
            self._step, self._examples, self.eager.step_start = step, examples, self.eager.surroundings.snapshot()
            self._moved = self._compare()

    def end_step(self) -> None:
        if (start := self.eager.step_start) is not None:
            self.settled, self.eager.step_start = not (self._moved or self.eager.surroundings.changed(start)), None

    def changed(self, touched: bool = True) -> bool:
        """Between steps: whether the next would compute something else than when the step was last traced.

        Unless its surroundings were `touched`, a step with the same graph is not asked again whether it draws.
        """
        with self.eager.surroundings.kept() as before:
            same = not touched and self.captured and self._trace(True, may_draw=False) == (self._graph, self._values)
            if not same:
                self.eager.surroundings.restore(before)
            changed = not same and self._compare()
            self.settled = self.settled and not self.eager.surroundings.changed(before)
        return changed

    def _compare(self) -> bool:
        graph, values = self._trace(lasting=True)
        if not (new_graph := graph != self._graph) and values == self._values:
            return False
        self._graph, self._values = graph, values
        self._on_change(new_graph)
        return True

    def _trace(self, lasting: bool, may_draw: bool = True) -> tuple[Hashable, list[Hashable]]:
        try:
            signature = Signature(self.eager.tape(True, *self._examples, lasting=lasting, may_draw=may_draw))
            held = self.eager.homes
            return signature.graph, [id(x) if id(x) in held else x.array.tobytes() for x in signature.leaves]
        except CaptureError:
            return None, []


class Unchanged:
    """Notes a model as it is, to tell quickly whether its Python state and its tensors are still the same."""

    def __init__(self, eager: Eager) -> None:
        self.surroundings = Surroundings(eager.model, eager.loss)
        self.arrays = self.surroundings.array_contents()
        self.tensors = [Kept(x) for x in (*eager.model.parameters(), *eager.model.buffers())]

    def holds(self) -> bool:
        return (
            not self.surroundings.changed()
            and are_intact(self.tensors)
            and self.surroundings.array_contents() == self.arrays
        )

"""The caller's callbacks: what they see of a run, and making what they change take effect."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.errors import UsageError
from tensorlite.graph.surroundings import Surroundings
from tensorlite.parallel.flat import flatten
from tensorlite.store.metrics import Metrics
from tensorlite.store.series import own_name
from tensorlite.training.listeners.recording import Evaluator
from tensorlite.training.run import Run
from tensorlite.training.scoring import as_number
from tensorlite.training.start.memory import Memory

__all__ = ["Step"]

FEW_CAPTURES = 3  # in a row; more are worth a hint


class Step:
    """What a callback is given after each step.

    `step` and `epoch` count those that are done. `loss`, `accuracy` and `lr` are the step's. `validation` has the
    scores by name if the step ended with a whole validation, and is empty otherwise. `state` is saved with the run.
    """

    def __init__(self, run: Run, metrics: Metrics, state: dict[str, Any]) -> None:
        self._run, self._metrics, self.state = run, metrics, state
        self.model, self.optimizer = run.job.network.model, run.job.optimizer
        self.step, self.epoch, self.ends_epoch = run.position.step, run.position.epoch, not run.position.offset
        self.loss, self.lr = run.result.loss, run.result.lr
        self.accuracy = run.result.accuracy if run.job.classes else None
        self.validation = run.score.named() if run.score else {}

    @property
    def gradients(self) -> dict[str, np.ndarray]:
        """A copy of the step's gradient, by parameter."""
        return self._run.job.network.parameter_views(self._run.strategy.gradient.copy())

    def log(self, name: str, value: Any) -> None:
        """Record a number at this step, in the series `train/<name>`."""
        row = {"step": self.step, "name": own_name(name, "train"), "value": as_number(value, name)}
        self._metrics.log("scalars", [row])

    def stop(self, reason: str = "a callback asked for it") -> None:
        """Finish the run after this step. It is validated and saved, and can be resumed."""
        self._run.stopped = str(reason) or "a callback asked for it"


class Watch(Surroundings):
    """Also the values in arrays, and in the tensors whose ids are not among `known`."""

    def __init__(self, *roots: Any, known: Collection[int] | None) -> None:
        self._known = known
        super().__init__(*roots)

    def _inside(self, value: Any) -> list[Any]:
        if isinstance(value, Tensor):
            self._watch(lambda: [value.requires_grad])
            if self._known is None or id(value) not in self._known:
                self._watch(lambda: [value.data, b"" if self._known is None else value.data.tobytes()])
            return []
        return self._watch(lambda: [value.tobytes()]) if isinstance(value, np.ndarray) else super()._inside(value)


class Callbacks:
    """A plan keeps the numbers and arrays that it was captured with, so it is made anew when a callback changes one."""

    def __init__(
        self, run: Run, callbacks: Collection[Callable[[Step], object]], evaluator: Evaluator, memory: Memory
    ) -> None:
        self.callbacks, self.evaluator, self.memory = callbacks, evaluator, memory
        self.job, self.network = run.job, run.job.network
        self.modules, self.in_a_row, self.said = list(self.network.model.modules()), 0, set[str]()
        self.watch = self._watch()
        held = {key for flat in self.network.eager.flats for key in flat.offsets}
        for callback in callbacks:
            memory.watch(callback, Watch(callback, known=held).changed)

    def __call__(self, run: Run) -> None:
        if self.watch.changed():  # by the model itself, in eager mode
            self.watch = self._watch()
        modes, attributes = [module.training for module in self.modules], self.memory.attributes()
        scored = run.score and self.evaluator.judge.kept.checksum()
        step = Step(run, self.evaluator.metrics, self.memory.state)
        for callback in self.callbacks:
            callback(step)
        for flat in self.network.eager.flats:
            flat.hold()
        if (now := [module.training for module in self.modules]) != modes and len(set(now)) > 1:
            self._say("A callback set the mode of some layers, which has no effect: the trainer sets that of all.")
        changed = self.watch.changed()
        self.in_a_row = self.in_a_row + 1 if changed else 0
        if changed:
            self._capture_again()
            if self.memory.attributes() == attributes:
                self.memory.lost.add("a value that the model or the loss reads, which a callback changed")
        if (changed or scored != self.evaluator.judge.kept.checksum()) if scored else run.stopped:
            self.evaluator.score_split(run)

    def _watch(self) -> Watch:
        """Plans read tensors where they lie, but other ranks get only the trained ones and the buffers."""
        sent = {key for flat in self.network.eager.flats[:3] for key in flat.offsets}
        return Watch(self.network.model, self.network.loss, known=sent if self.job.team.ranks > 1 else None)

    def _capture_again(self) -> None:
        network = self.network
        if self.job.team.ranks > 1:
            raise UsageError(
                "a callback changed a value that the model or the loss reads, which the other ranks cannot see; "
                "keep it in a buffer (register_buffer) and write to that in place"
            )
        layouts = flatten(network.model, self.job.config.frozen), network.eager.flats
        if any(new.offsets != old.offsets for new, old in zip(*layouts, strict=True)):
            raise UsageError(
                "a callback replaced, added, froze or thawed a parameter or a buffer; write to them in place, "
                "or stop the run, change the model and call tl.fit again"
            )
        network.forget_plans()
        self.watch = self._watch()
        if self.in_a_row > FEW_CAPTURES:
            self._say(
                "A callback changes a value that the model or the loss reads at every step, so each is compiled anew. "
                "It is much faster to keep the value in a buffer (register_buffer) and write to that in place."
            )

    def _say(self, sentence: str) -> None:
        if sentence not in self.said:
            self.said.add(sentence)
            self.job.notify(sentence)

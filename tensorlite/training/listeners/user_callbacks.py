"""The caller's callbacks: what they see of a run, and making what they change take effect."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.store.metrics import Metrics
from tensorlite.store.series import own_name
from tensorlite.training.listeners.recording import Evaluator
from tensorlite.training.run import Run
from tensorlite.training.scoring import as_number
from tensorlite.training.start.user_state import UserState

__all__ = ["StepReport"]

FEW_CAPTURES = 3  # in a row; more are worth a hint


class StepReport:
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


class Callbacks:
    """Calls them after each step. Then the step is traced again, so that whatever they changed takes effect."""

    def __init__(
        self, run: Run, callbacks: Collection[Callable[[StepReport], object]], evaluator: Evaluator, memory: UserState
    ) -> None:
        self.callbacks, self.evaluator, self.memory = callbacks, evaluator, memory
        self.job, self.network, self.in_a_row = run.job, run.job.network, 0
        for callback in callbacks:
            memory.watch(callback)

    def __call__(self, run: Run) -> None:
        network, guard, scorer = self.network, self.network.guard, self.evaluator.scorer
        guard.end_step()
        if not guard.settled:  # what the model changes by itself is not the callbacks' doing
            guard.changed()
        state, unseen, graphs = network.eager.surroundings.snapshot(), self._unseen(), network.graph_changes
        attributes, scored = self.memory.attributes(), run.score and scorer.kept.checksum()
        step = StepReport(run, self.evaluator.metrics, self.memory.state)
        for callback in self.callbacks:
            callback(step)
        if network.eager.outdated():
            raise UsageError(
                "a callback replaced, added, froze or thawed a parameter or a buffer; write to them in place, "
                "or stop the run, change the model and call tl.fit again"
            )
        for flat in network.eager.flats:
            flat.hold()
        network.review_evaluation()
        touched, was_captured = network.eager.surroundings.changed(state), guard.captured
        if changed := guard.changed(touched) or (touched and not was_captured) or self._unseen() != unseen:
            self._note_change(attributes)
        self.in_a_row = self.in_a_row + 1 if network.graph_changes > graphs else 0
        if self.in_a_row == FEW_CAPTURES + 1:
            self.job.notify(
                "A callback changes the graph at every step, and each new one is compiled. "
                "A number or an array that the model computes with can change at no such cost."
            )
        if (changed or touched or scored != scorer.kept.checksum()) if scored else run.stopped:
            self.evaluator.score_split(run)

    def _unseen(self) -> list[bytes]:
        """The values that tracing does not compare: an eager model's arrays, and what the other ranks are not sent."""
        eager = self.network.eager
        frozen = [eager.frozen.vector.tobytes()] if self.job.team.ranks > 1 else []
        return frozen + ([] if self.network.guard.captured else eager.surroundings.array_contents())

    def _note_change(self, attributes: dict[tuple[str, str], Any]) -> None:
        if self.job.team.ranks > 1:
            raise UsageError(
                "a callback changed a value that the model or the loss reads, which the other ranks cannot see; "
                "keep it in a buffer (register_buffer) and write to that in place"
            )
        if self.memory.attributes() == attributes:
            self.memory.lost.add("a value that the model or the loss reads, which a callback changed")

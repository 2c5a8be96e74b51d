"""Saving states, and holding on to a sound one in case the later ones are ruined.

Weights are ruined long before they stop being finite, so the newest state is not always one to go back to. A saved
state proves itself by the training loss of the steps that follow it.
"""

import collections
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tensorlite.errors import TensorliteError
from tensorlite.store.keeping import free_name, keep_copy
from tensorlite.store.metrics import Metrics
from tensorlite.store.state import BEST, LAST, Packed, State, load_state
from tensorlite.training.kept_weights import KeptWeights
from tensorlite.training.run import Run
from tensorlite.training.scoring import Score
from tensorlite.training.settings.results import parse_interval
from tensorlite.training.start.user_state import UserState

TRIAL_STEPS = 20
GAIN = 0.05  # the share by which a state must lower the loss: a dead network's is about that of a fresh one


@dataclass
class Checkpoint:
    state: Packed
    loss: float | None = None  # of the steps after it
    copy: Path | None = None  # where it is kept for good, if it is

    @property
    def step(self) -> int:
        return self.state.step


class Saver:
    """Hands a state to the store's thread when one is due, and when the held-out score is the best so far."""

    def __init__(self, metrics: Metrics, kept: KeptWeights, facts: State, memory: UserState) -> None:
        self.metrics, self.kept, self.facts, self.memory, self.notify = metrics, kept, facts, memory, memory.notify
        self.every_steps, self.every_s = parse_interval(facts.config["save_every"])
        self.due = math.inf
        self.losses = collections.deque[float](maxlen=TRIAL_STEPS)
        self.saved_step = 0
        self.on_trial: Checkpoint | None = None

    def begin(self, run: Run, copy: Path | None) -> None:
        """Save, so that the run can be resumed however soon it is killed. `copy` holds the same weights."""
        self.sound = self.on_trial = Checkpoint(self.metrics.pack(self.state(run)), copy=copy)
        self._hand_over(self.sound.state)

    def __call__(self, run: Run) -> None:
        self._review(run)
        saved_best = run.progress.saved_best
        if run.score and run.config.holds_out and (saved_best is None or _merit(run, run.score) > saved_best):
            run.progress.saved_best = _merit(run, run.score)
            self.metrics.save(self.state(run), BEST)
        elif run.position.step % self.every_steps and time.monotonic() < self.due and not run.finished:
            return
        self.save(run)

    def go_back_to_best(self, run: Run, score: Callable[[Run], object]) -> None:
        """At the end of a run whose last weights have gained nothing on its best."""
        best = run.progress.saved_best
        if run.config.keep_best and run.finished and run.score and best is not None and _merit(run, run.score) < best:
            self.metrics.flush()
            state = load_state(self.metrics.folder / BEST)
            self.kept.take(state)
            self.notify(f"The holdout gained nothing after step {state.position['step']:,}, so those weights are kept.")
            score(run)
            self.save(run)

    def state(self, run: Run) -> State:
        """The run as it is now. Its arrays are views, which hold until the next step."""
        weights, extras = self.kept.named(), run.strategy.state() | self.kept.extras()
        position, progress = asdict(run.position), asdict(run.progress)
        own, held = self.memory.saved()
        return replace(self.facts, weights=weights, extras=extras | held, own=own, position=position, progress=progress)

    def save(self, run: Run) -> None:
        state, sound = self.metrics.pack(self.state(run)), self.sound
        if not sound.copy and not run.config.keep_best and self._has_soared():
            sound.copy = self.metrics.save(sound.state, free_name(self.metrics.folder, f"step-{sound.step}").name)
            self.notify(
                f"The training loss has risen from {sound.loss:.3g} to {statistics.fmean(self.losses):.3g}, "
                f"so the state from before is kept as {sound.copy}."
            )
        self._hand_over(state)

    def _hand_over(self, state: Packed) -> None:
        self.metrics.save(state)
        self.on_trial = self.on_trial or Checkpoint(state)
        self.saved_step, self.due = state.step, time.monotonic() + self.every_s

    def fall_back(self) -> bool:
        """After a divergence, make the sound state the run's last one again. Tell whether its folder allowed that."""
        try:
            self.metrics.settle()
            if self.saved_step != self.sound.step:
                newer = keep_copy(self.metrics.folder / LAST, f"diverging-step-{self.saved_step}")
                self.notify(f"The newest state may be ruined already, so it is put aside as {newer}.")
            self.metrics.save(self.sound.state)
            self.metrics.flush()
        except (TensorliteError, OSError):
            return False
        return True

    def _review(self, run: Run) -> None:
        if math.isfinite(run.result.loss):  # a genetic race may have no winner
            self.losses.append(run.result.loss)
        trial, sound = self.on_trial, self.sound
        if not trial or not self.losses:
            return
        if sound.loss is None:
            sound.loss = self.losses[0]
        if run.position.step - trial.step >= TRIAL_STEPS:
            trial_loss, self.on_trial = statistics.fmean(self.losses), None
            if trial is sound and sound.step and not self._has_soared():  # one batch's loss was only a first guess
                sound.loss = trial_loss
            elif trial is not sound and trial_loss < sound.loss - GAIN * abs(sound.loss):
                self.sound = replace(trial, loss=trial_loss)

    def _has_soared(self) -> bool:
        before = self.sound.loss
        return before is not None and statistics.fmean(self.losses) - before > max(abs(before) / 2, 0.5)


def _merit(run: Run, score: Score) -> float:
    """Where the best weights are the result, the loss decides between equal accuracies, and to beat the first weights
    takes more than one lucky image."""
    if not run.config.keep_best or score.accuracy is None:
        return score.merit
    return score.accuracy + (0 if run.position.step else 1.5 / score.count) - 1e-6 * score.loss

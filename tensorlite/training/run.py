"""The training loop: a strategy takes the steps, and listeners evaluate, log, save and show them."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tensorlite.datasets import epoch_order
from tensorlite.parallel.launcher import stop_signals
from tensorlite.training.config import Config
from tensorlite.training.position import Position, Progress
from tensorlite.training.scoring import Score
from tensorlite.training.steps.strategy import Job, StepResult, Strategy

UNREAD = 13  # SIGPIPE, which Python turns into an exception and Windows lacks


@dataclass
class Run:
    """A run under way, as its listeners see it after each step."""

    job: Job
    strategy: Strategy
    position: Position
    progress: Progress
    result: StepResult = field(default_factory=lambda: StepResult(np.nan, np.nan, np.nan))
    samples: int = 0  # in the last step
    step_ms: float = 0.0
    score: Score | None = None  # on the whole validation split, if this step ended with that
    sample_score: Score | None = None  # the latest on the sample
    signal: int = 0  # the one that asked the run to stop
    stopped: str | None = None  # why a callback finished it

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def finished(self) -> bool:
        return self.job.config.is_finished(self.position, self.progress) or bool(self.stopped)

    @property
    def sample_is_due(self) -> bool:
        return self.job.config.eval_every > 0 and self.position.step % self.job.config.eval_every == 0

    @property
    def split_is_due(self) -> bool:
        return self.position.offset == 0 or self.finished

    def train(self, listeners: Sequence[Callable[["Run"], None]]) -> None:
        """Take steps until the run is finished or a signal asks it to stop."""
        position, progress = self.position, self.progress
        began, began_cpu = time.perf_counter() - progress.elapsed_s, time.process_time() - progress.cpu_s
        batches = self._batches()
        while not self.finished and not self.signal:
            rows = next(batches)
            before = time.perf_counter()
            self.result = self.strategy.step(rows, position.step)
            after = time.perf_counter()
            self.samples, self.step_ms = self.result.samples or len(rows), 1000 * (after - before)
            progress.elapsed_s, progress.cpu_s = after - began, time.process_time() - began_cpu
            self._advance()
            for listener in listeners:
                listener(self)
            self.signal = self.signal or self.job.team.stop_signal

    def _batches(self) -> Iterator[np.ndarray]:
        position = self.position
        while True:
            epoch = position.epoch
            order = epoch_order(self.job.train_count, self.config.seed, epoch)
            if len(order) - position.offset < self.strategy.least_batch:  # a resume has changed the rule
                position.offset = 0
            while position.epoch == epoch:
                yield order[position.offset : position.offset + position.batch_size]

    def _advance(self) -> None:
        position, progress = self.position, self.progress
        if not position.offset:
            progress.epoch_loss, progress.epoch_samples = 0.0, 0
        if math.isfinite(self.result.loss):  # a genetic race may have no winner
            progress.epoch_samples += self.samples
            progress.epoch_loss += (
                (float(self.result.loss) - progress.epoch_loss) * self.samples / progress.epoch_samples
            )
        position.step += 1
        position.offset += self.samples
        if position.epoch >= self.config.batch_patience:
            position.batch_size = max(position.batch_size, self.result.next_batch_size or 0)
        if self.job.train_count - position.offset < self.strategy.least_batch:
            position.epoch, position.offset = position.epoch + 1, 0


class Stoppable(Protocol):
    signal: int


@contextmanager
def stopping_on_signals(run: Stoppable) -> Iterator[None]:
    """A signal asks `run` to stop after its step. A second Ctrl-C or SIGTERM stops it at once."""
    insisting = False

    def ask_to_stop(number: int, frame: object) -> None:
        nonlocal insisting
        if number in (signal.SIGINT, signal.SIGTERM):  # a hang-up comes twice, from the shell and from the terminal
            if insisting:
                raise KeyboardInterrupt
            insisting = True
        run.signal = run.signal or number

    handlers = {number: signal.signal(number, ask_to_stop) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

"""Putting a run together without training or recording it: to check its settings, or to score its state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tensorlite.cpu.runtime.pool import Pool, usable_cores
from tensorlite.nn.model_files import blame
from tensorlite.parallel.team import Team
from tensorlite.training.listeners.display import Display
from tensorlite.training.out_of_memory import advising, memory_advice
from tensorlite.training.scoring import PIECE
from tensorlite.training.start.resuming import Start
from tensorlite.training.start.user_parts import UserParts
from tensorlite.training.trainer import Trainer


class Relay(Display):
    def __init__(self, listener: Callable[[str], None]) -> None:
        super().__init__(quiet=True)
        self.listener = listener

    def notify(self, message: str) -> None:
        self.listener(message)


@contextmanager
def assembled(start: Start, threads: int | None, notify: Callable[[str], None] = lambda _: None) -> Iterator[Trainer]:
    """The run's parts, in this process alone, even under a launcher."""
    with advising(memory_advice(start.config)), Pool(threads or usable_cores()) as pool, blame():
        yield Trainer(start, UserParts(), Team(pool), Relay(notify))


def dry_run(start: Start, notify: Callable[[str], None]) -> None:
    """Take a step and validate, on a full batch and on the short last one. That raises whatever the start would."""
    with assembled(start, start.config.threads or 1, notify) as trainer:
        run, validation = trainer.run, trainer.data.validation
        count, size = run.job.train_count, run.position.batch_size
        for rows in {min(len(validation), PIECE), len(validation) % PIECE} - {0}:
            trainer.scorer.outputs(run, validation.only(np.arange(rows)))
        for rows in {min(count, size), count % size}:
            if rows >= run.strategy.least_batch:
                run.strategy.step(np.arange(rows), 0)
        if trainer.kept.decay:
            trainer.kept.update(1)

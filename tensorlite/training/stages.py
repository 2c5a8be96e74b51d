"""A run whose settings change at given steps, just as if it had been stopped there and resumed with them."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensorlite.errors import UsageError
from tensorlite.parallel.launcher import launched_as
from tensorlite.settings import flag, spell
from tensorlite.training.config import Config, declared_as, in_scope

if TYPE_CHECKING:
    from tensorlite.training.result import Result
    from tensorlite.training.start.resuming import Start


class Change(NamedTuple):
    """New `settings` from the step after `step` on. As text it is "500: lr=0.001 dropout=on"."""

    step: int
    settings: Mapping[str, Any]

    @classmethod
    def parse(cls, text: str) -> Self:
        step, _, rest = text.partition(":")
        try:
            number, words = int(step), dict(word.split("=", 1) for word in shlex.split(rest))
        except ValueError:
            number, words = -1, {}
        if number < 0 or not words:
            raise UsageError(f"--change takes a step and settings, as in '500: lr=0.001 dropout=on', not {text!r}")
        settings = {declared_as(name).name: declared_as(name).parse(word) for name, word in words.items()}
        if fixed := settings.keys() & {*in_scope("start"), "ensemble"}:
            raise UsageError(f"{flag(min(fixed))} holds for the whole run, so give it as a flag and not in --change")
        Config().overlaid(settings)  # so that a value out of range shows before any training
        return cls(number, settings)

    def __str__(self) -> str:
        return f"{self.step}: " + " ".join(f"{name}={shlex.quote(spell(x))}" for name, x in self.settings.items())


def train_in_stages(start: "Start", changes: Sequence[Change]) -> "Result | None":
    """Train as `trainer.train` does, making each change after its step, or sooner if the run has finished by then."""
    # Only now, so that a mistyped flag is refused, and `runs` spells a change, without waiting for Numba.
    from tensorlite.training.start.resuming import settle
    from tensorlite.training.trainer import PAUSED, train

    if changes and launched_as()[1] > 1:
        raise UsageError("--change works in one process; run it without MPI, which gives the same weights")
    local = {name: getattr(start.config, name) for name in in_scope("start") if name != "weights_only"}
    for change in sorted(changes, key=lambda change: change.step):
        result = train(replace(start, pause_at=change.step))
        if not result or result.signal not in (0, PAUSED):
            return result
        start = settle(result.state, {**local, "model": result.config.model, **change.settings})
    return train(start)

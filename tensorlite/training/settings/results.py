"""What a run records, and where."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorlite.errors import UsageError
from tensorlite.settings import Group, number_or_text, setting

if TYPE_CHECKING:
    from tensorlite.training.config import Config


def parse_interval(text: str) -> tuple[float, float]:
    """`--save-every` as (steps, seconds); the one that is not meant is infinite."""
    match = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?([smh])", text.strip())
    if not match or float(match[1] or match[2]) == 0:
        raise UsageError(f"--save-every takes a number of steps (200) or a time (30s, 5m, 1h), not {text!r}")
    if match[1]:
        return int(match[1]), math.inf
    return math.inf, float(match[2]) * {"s": 1, "m": 60, "h": 3600}[match[3]]


def _interval(value: Any) -> Any:
    if isinstance(text := number_or_text(value), str):
        parse_interval(text)
    return text


@dataclass(frozen=True)
class ResultSettings(Group):
    topic = "results"

    eval_every: int = setting(250, "Steps between validations on a sample; 0 for none.", "[0, inf)", scope="record")
    defer_validation: bool = setting(
        False, "Validate only at the end, leaving the rest to evaluate --follow.", scope="record"
    )
    save_every: str = setting(
        "30s", "Between saves: steps (200) or time (30s, 5m).", metavar="STEPS|TIME", scope="record", convert=_interval
    )
    seed: int = setting(0, "Fixes the first weights, the order, dropout and augmentation.", "[0, inf)")
    name: str | None = setting(None, "A label for the run.", scope="record", common=True)
    out: str = setting("runs", "The folder for states and metrics.", metavar="DIR", scope="start")
    log_weights: bool = setting(False, "Log every weight and gradient at each validation (large).", scope="record")

    @staticmethod
    def check(config: "Config") -> None:
        if Path(config.out).expanduser().is_file():
            raise UsageError(f"{config.out} is a file; --out names the folder for states and metrics")
        if config.name and not config.name.isprintable():
            raise UsageError(f"--name must be one line of printable text, not {config.name!r}")

"""Threads, shards and memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensorlite.errors import UsageError
from tensorlite.settings import Group, flag, number_or_text, setting

if TYPE_CHECKING:
    from tensorlite.training.config import Config


TRACE_OPENING = b'{"traceEvents"'
MOST_REPEATS = 100_000  # of passes or local steps, since one table has the calls of them all


@dataclass(frozen=True)
class WorkerSettings(Group):
    topic = "workers"

    threads: int | None = setting(None, "Worker threads. Default: the usable cores.", "[1, 1024]", scope="start")
    shards: int | None = setting(
        None, "Independent parts of a batch. Default: cut only where that changes nothing.", "[1, inf)"
    )
    recompute: str | None = setting(
        None, "Recompute activations; the plan command compares the policies.", metavar="POLICY"
    )
    memory_budget: str | None = setting(
        None, "Memory for activations, such as 250MB.", metavar="SIZE", convert=number_or_text
    )
    profile: bool = setting(False, "Print where the time went.", scope="start")
    trace: str | None = setting(None, "Write the workers' spans for Perfetto.", metavar="FILE", scope="start")

    @staticmethod
    def check(config: "Config") -> None:
        if config.trace:
            _check_trace(Path(config.trace))


def _check_trace(path: Path) -> None:
    """A trace has no suffix of its own, so it replaces nothing but an earlier trace."""
    from tensorlite.store.keeping import protect

    protect(path)
    if path.suffix.lower() == ".safetensors":
        raise UsageError(f"--trace writes JSON, and {path} is the name of a state; choose another name")
    if path.is_file():
        with path.open("rb") as file:
            if not TRACE_OPENING.startswith(file.read(len(TRACE_OPENING))):
                raise UsageError(f"--trace would replace {path}, which is not a trace; choose another name")


def check_repeats(name: str, count: int | None) -> None:
    if count and count > MOST_REPEATS:
        raise UsageError(f"{flag(name)} must be at most {MOST_REPEATS:,}, not {count:,}")

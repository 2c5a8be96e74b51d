"""Naming the flags that help when a run lacks memory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tensorlite.settings import flag
from tensorlite.shell import command
from tensorlite.training.config import Config


def memory_advice(config: Config) -> str:
    repeats = "".join(f"fewer {flag(name)}, " for name in ("local_steps", "passes") if (getattr(config, name) or 1) > 1)
    return (
        f"try a smaller --batch-size, {repeats}fewer --threads, or a --memory-budget such as 250MB "
        f"(`{command('plan')}` shows what a step needs); for large images, a smaller --image-size"
    )


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Add `advice` to a lack of memory. `mmap` reports one as an OSError, which becomes a MemoryError like NumPy's."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        lack = error if isinstance(error, MemoryError) else MemoryError()
        lack.add_note(advice)
        raise lack from None

"""The older names of `amp`."""

from typing import Any

from tensorlite import amp
from tensorlite.amp import GradScaler

__all__ = ["GradScaler", "autocast"]


def autocast(enabled: bool = True, **options: Any) -> amp.autocast:
    return amp.autocast("cuda", enabled=enabled, **options)

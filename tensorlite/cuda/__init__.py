"""What a script that chooses its device asks of `torch.cuda`, `torch.mps` and `torch.xpu`. There is never a GPU."""

from typing import TYPE_CHECKING, Any

from tensorlite.cuda import amp
from tensorlite.errors import UsageError, lacking_in

__all__ = [
    "amp", "current_device", "device_count", "empty_cache", "is_available", "is_bf16_supported", "is_initialized",
    "manual_seed", "manual_seed_all", "max_memory_allocated", "memory_allocated", "set_device", "synchronize",
]  # fmt: skip


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def memory_allocated(device: Any = None) -> int:
    return 0


def manual_seed(seed: int) -> None:
    """As in PyTorch without a GPU, there is nothing to seed."""


def empty_cache() -> None:
    """There is none."""


def synchronize(device: Any = None) -> None:
    """Nothing is ever under way there."""


def set_device(device: Any = None) -> int:
    raise UsageError("tensorlite runs on the CPU alone; ask is_available() first")


is_initialized = is_bf16_supported = is_available
manual_seed_all, max_memory_allocated, current_device = manual_seed, memory_allocated, set_device

if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())

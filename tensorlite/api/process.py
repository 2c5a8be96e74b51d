"""Settings of the whole process, under PyTorch's names."""

import os
import sys

import numpy as np
from threadpoolctl import threadpool_limits

from tensorlite.cpu.runtime import cores
from tensorlite.errors import UsageError

__all__ = [
    "get_num_threads", "set_float32_matmul_precision", "set_num_threads", "set_printoptions",
    "use_deterministic_algorithms",
]  # fmt: skip


def get_num_threads() -> int:
    return cores.threads_for_ops()


def set_num_threads(count: int) -> None:
    """For ops outside `fit`, which takes `threads=`."""
    if count < 1:
        raise UsageError(f"the number of threads must be 1 or more, not {count}")
    cores.limit_threads(count)
    threadpool_limits(count)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """There are no others."""


def set_float32_matmul_precision(precision: str) -> None:
    """Each of PyTorch's settings allows full float32, which is all that there is."""


def set_printoptions(
    precision: int | None = None, threshold: float | None = None, edgeitems: int | None = None,
    linewidth: int | None = None, profile: str | None = None, sci_mode: bool | None = None,
) -> None:  # fmt: skip
    """Tensors print as NumPy's arrays do, so this sets the options of both."""
    most = sys.maxsize if profile == "full" else None if threshold is None else int(min(threshold, sys.maxsize))
    np.set_printoptions(precision, most, edgeitems, linewidth, suppress=None if sci_mode is None else not sci_mode)

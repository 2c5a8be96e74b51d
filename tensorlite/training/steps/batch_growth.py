"""Growing the batch while its gradient is mostly noise: the norm test of Byrd, Chin, Nocedal and Wu (2012)."""

import math
from collections.abc import Sequence

import numpy as np

from tensorlite.cpu.tuned.rows import in_doubles, point_distances, weighted_sum
from tensorlite.errors import UsageError
from tensorlite.optim.penalties import norm
from tensorlite.training.start.config import Config


def grown_batch_size(gradients: np.ndarray, sizes: Sequence[int] | np.ndarray, theta: float, cap: int) -> int:
    """The batch size at which the gradient's error is at most `theta` times its norm: never less than the present one.

    `gradients` is (shards, d), each row the mean over its shard. The variance V of one sample's gradient is estimated
    as Σnₛ‖gₛ − g‖²/(shards − 1), and the size wanted is V/(θ²‖g‖²), up to `cap`.
    """
    counts = np.asarray(sizes, np.float64)
    present = int(counts.sum())
    if len(counts) < 2 or present >= cap:
        return present
    rows = np.ascontiguousarray(gradients, np.float32 if gradients.dtype == np.float32 else np.float64)
    mean, squares, width = np.empty_like(rows[0]), np.empty(len(rows)), rows.shape[1]
    for kernel, *given in (
        (weighted_sum, (counts / present).astype(rows.dtype), mean),
        (point_distances, mean, squares),
    ):
        (kernel if rows.dtype == np.float32 else in_doubles(kernel))(rows, len(rows), width, 0, width, *given)
    length, scatter = norm([mean]), float((counts * squares).sum())
    variance, tolerated = scatter / (len(counts) - 1), theta * theta * length * length
    if not math.isfinite(variance) or variance <= present * tolerated:
        return present
    return cap if variance >= cap * tolerated else math.ceil(variance / tolerated)


def check_growth(config: Config) -> None:
    """Refuse an `--adaptive-batch` that could never act."""
    if config.adaptive_batch and config.shard_count < 2:
        raise UsageError("--adaptive-batch measures the noise between shards, so it needs --shards 2 or more")
    if config.adaptive_batch and config.max_batch_size < config.batch_size:
        raise UsageError(f"a batch never shrinks, so --max-batch-size must be at least its {config.batch_size} samples")

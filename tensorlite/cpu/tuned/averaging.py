"""The moving average of the weights."""

from tensorlite.cpu.runtime.kernels import Floats, kernel


@kernel
def move_towards(average: Floats, values: Floats, count: int, share: float) -> None:
    """Move `average` a `share` of the way to `values`, in place. Both are flat, (count,)."""
    for i in range(count):
        average[i] += share * (values[i] - average[i])

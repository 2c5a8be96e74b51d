"""Weight updates: one pass each, which also flushes denormals and notices anything that is not finite."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.cpu.runtime.kernels import Floats, Ints, Kernel, advance, helper, kernel

SCALARS = 10  # the three factors of `penalised`, the shrinking of the weights, then six constants for the formula
ZERO, SMALLEST, LARGEST = np.float32(0), np.finfo(np.float32).smallest_normal, np.finfo(np.float32).max


@helper
def flushed(value: float) -> Any:
    """A denormal is slow in every later step. The CPU's flush mode would do, but it is set thread by thread."""
    return ZERO if abs(value) < SMALLEST else value


@helper
def penalised(gradient: float, weight: float, scale: float, l1: float, pull: float) -> Any:
    return scale * gradient + (l1 if weight > 0 else -l1 if weight < 0 else ZERO) + pull * weight


@functools.cache
def update_kernel(formula: Callable[..., Any], kept: tuple[bool, bool, bool]) -> Kernel:
    """The kernel for an optimizer's formula. `kept` says which of its three running values are stored."""
    apply = helper(formula)
    has_first, has_second, has_third = kept
    second_row, third_row = sum(kept[:1]), sum(kept[:2])

    def update(
        weights: Floats,  # (size,), of which start:stop is updated
        gradient: Floats,  # (size,)
        old_weights: Floats,  # (size,)
        running: Floats,  # (running values that are kept, size)
        scalars: Floats,  # (SCALARS,)
        failed: Ints,  # (1,)
        size: int,
        start: int,
        stop: int,
    ) -> None:
        scale, l1, pull, shrink = scalars[0], scalars[1], scalars[2], scalars[3]
        constants = (scalars[4], scalars[5], scalars[6], scalars[7], scalars[8], scalars[9])
        seconds, thirds = advance(running, second_row * size), advance(running, third_row * size)
        finite = True
        for i in range(start, stop):
            weight = old_weights[i] = weights[i]
            change, first, second, third = apply(
                penalised(gradient[i], weight, scale, l1, pull),
                running[i] if has_first else ZERO,
                seconds[i] if has_second else ZERO,
                thirds[i] if has_third else ZERO,
                constants,
            )
            weight = weights[i] = flushed(shrink * weight - change)
            if has_first:
                running[i] = flushed(first)
            if has_second:
                seconds[i] = flushed(second)
            if has_third:
                thirds[i] = flushed(third)
            finite &= max(abs(first), abs(second), abs(third)) + abs(weight) <= LARGEST
        if not finite:
            failed[0] = 1

    return kernel(update)


@kernel
def genetic_update(
    weights: Floats, velocity: Floats, gradient: Floats, scalars: Floats, failed: Ints, size: int
) -> None:
    """One update of a candidate, in place, with nothing kept to take it back. The first three arrays are (size,)."""
    scale, l1, pull, shrink = scalars[0], scalars[1], scalars[2], scalars[3]
    momentum, fresh, rate = scalars[4], scalars[5], scalars[6]
    finite = True
    for i in range(size):
        moving = flushed(momentum * velocity[i] + fresh * penalised(gradient[i], weights[i], scale, l1, pull))
        weight = flushed(shrink * weights[i] - rate * moving)
        weights[i], velocity[i] = weight, moving
        finite &= abs(weight) <= LARGEST
    if not finite:
        failed[0] = 1

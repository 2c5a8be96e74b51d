"""Whether a lazy graph is worth a plan, which takes as long to make as a hundred runs of small ops in NumPy.

Nearly every graph gets one at first sight, so that each step of a loop has the same bits. But a program that keeps
making new graphs of small ops has them run in NumPy, until one comes often. This follows from what the program did
since it last set a seed or made an optimizer; never from the clock, or from what is cached.
"""

import statistics
from collections.abc import Sequence
from typing import Any

from tensorlite import random

FREE_GRAPHS, OFTEN = 16, 16
RUNS_A_PLAN = 200  # that earn the planning of as many ops
HEAVY = 1 << 16  # elements in the mean value, from which NumPy would lose more than planning costs
MOST_SEEN = 4096


class Credit:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.generator, self.free, self.ops = random.latest_generator(), FREE_GRAPHS, 0.0
        self.seen: dict[int, int] = {}  # how often, by hash
        self.used = False

    def allows(self, steps: Sequence[Any], outputs: Sequence[int]) -> bool:
        if self.generator is not random.latest_generator() or len(self.seen) > MOST_SEEN:
            self.renew()
        key = hash((steps, outputs))
        count = self.seen[key] = self.seen.get(key, 0) + 1
        if count >= OFTEN:
            self.ops += len(steps) / RUNS_A_PLAN
        elif self.free:
            self.free -= 1
        elif self.ops >= len(steps):
            self.ops -= len(steps)
        elif statistics.fmean(kind.size for kind, _ in steps if kind.op) < HEAVY:
            return False
        self.seen[key], self.used = OFTEN, True
        return True


credit = Credit()

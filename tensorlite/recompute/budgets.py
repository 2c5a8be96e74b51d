"""Memory budgets: sizes as people write them, and the refusal of one that cannot be met."""

import math
import re
from decimal import ROUND_CEILING, Decimal

from tensorlite.errors import ScheduleError, UsageError

PREFIXES = ["", "k", "m", "g", "t"]


class BudgetError(ScheduleError):
    """A budget that `policy` cannot meet. `least` is the least that it can, in bytes."""

    def __init__(self, budget: int, least: int, policy: str = "auto") -> None:
        super().__init__(budget, least, policy)
        self.budget, self.least, self.policy = budget, least, policy

    def __str__(self) -> str:
        by = "" if self.policy == "auto" else f" by the policy {self.policy.partition(':')[0]}"
        cure = "use fewer threads or smaller shards" if self.policy == "auto" else "choose the policy auto"
        return (
            f"a memory budget of {format_size(self.budget)} cannot be met{by}: the least that can is "
            f"{format_size(self.least)}; raise the budget or {cure}"
        )


def parse_size(size: str | float) -> int:
    """The bytes in `250MB` (powers of 1,000), `1.5 GiB` (powers of 1,024) or a plain number."""
    match = re.fullmatch(
        r"([0-9]+\.?[0-9]*|\.[0-9]+)(e\+?[0-9]{1,2})?\s*(?:([kmgt])(i?))?b?", str(size).strip().lower()
    )
    if match:
        unit = (1024 if match[4] else 1000) ** PREFIXES.index(match[3] or "")
        if count := math.floor(Decimal(match[1] + (match[2] or "")) * unit):
            return count
    raise UsageError(f"{size!r} is not a size in bytes; write a positive one such as 250MB, 1.5GB or 64MiB")


def format_size(size: int) -> str:
    """Four digits at most, rounded up, so that the text is a budget that `size` bytes fit in."""
    power = min((len(str(size)) - 1) // 3, len(PREFIXES) - 1)
    number = Decimal(size) / 1000**power
    rounded = number.quantize(Decimal(10) ** (number.adjusted() - 3), ROUND_CEILING)
    return f"{rounded.normalize():f}{PREFIXES[power].upper()}B"

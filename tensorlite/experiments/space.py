"""The combinations of settings that a sweep tries."""

import csv
import itertools
import math
import random
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tensorlite.errors import UsageError
from tensorlite.settings import LARGEST_COUNT
from tensorlite.training.config import declared_as

Grid = Mapping[str, Any]  # for each setting, a list of values or text such as "0.1,0.3", "1..5" or "1e-4..1:log"
MOST_RUNS = 10_000
RANGE = re.compile(r"([-+\d.e]*\d)\s*\.\.\s*([-+\d.e]+)(:log)?", re.IGNORECASE)


def by_setting(axes: Grid) -> dict[str, Any]:
    """The same under the settings' own names, since a flag's spelling will do too."""
    return {declared_as(key.strip().removeprefix("--")).name: values for key, values in axes.items()}


def combinations(grid: Grid, drawn: Grid, trials: int | None, seed: int) -> list[dict[str, Any]]:
    """Every point of the `grid`, for each of `trials` draws. With nothing to draw, `trials` points of the grid."""
    if both := grid.keys() & drawn.keys():
        raise UsageError(f"{both.pop()} is in both --grid and --random; leave it out of one")
    if "out" in (*grid, *drawn):
        raise UsageError("the runs of a sweep share one folder, so out cannot be an axis; give --out")
    if not grid and not drawn:
        raise UsageError("a sweep needs something to vary, as in --grid lr=0.003,0.03 --grid seed=1,2,3")
    if (drawn and not trials) or (trials is not None and trials < 1):
        raise UsageError("a random search needs --trials N, the number of draws, which is at least 1")
    if trials and not drawn:
        drawn = {name: _values(name, values) for name, values in grid.items() if name != "seed"}
        grid = {name: values for name, values in grid.items() if name == "seed"}
    lists = {name: _values(name, values) for name, values in grid.items()}
    if (count := math.prod(map(len, lists.values())) * (trials or 1)) > MOST_RUNS:
        sizes = [f"{len(each):,} of {name}" for name, each in lists.items()] + [f"{trials} --trials"] * bool(trials)
        cure = "give fewer" + ", or draw some with --trials" * (not trials and lists.keys() != {"seed"})
        raise UsageError(f"{' × '.join(sizes)} make {count:,} runs, and a sweep takes {MOST_RUNS:,}; {cure}")
    points = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    return [draw | point for draw in _draws(drawn, trials or 1, seed) for point in points]


def _draws(axes: Grid, count: int, seed: int) -> Iterable[dict[str, Any]]:
    """Different ones, as far as there are any. Each is a function of its number, so more trials extend a search."""
    draws: dict[str, dict[str, Any]] = {}
    axes = {name: values if _range(name, values) else _values(name, values) for name, values in axes.items()}
    for number in range(20 * count):
        draw = {name: _draw(name, axes[name], random.Random(f"{seed} {name} {number}").random()) for name in axes}
        draws[repr(draw)] = draw
        if len(draws) == count:
            break
    return draws.values()


def _draw(name: str, values: Any, share: float) -> Any:
    if not (ends := _range(name, values)):
        listed = _values(name, values)
        return listed[int(share * len(listed))]
    low, high, logarithmic = ends
    top = high + isinstance(high, int)
    value = low * (top / low) ** share if logarithmic else low + share * (top - low)
    return int(value) if isinstance(high, int) else min(max(float(f"{value:.3g}"), low), high)


def _range(name: str, values: Any) -> tuple[Any, Any, bool] | None:
    kind = int if name == "holdout" and "." not in str(values).replace("..", "") else declared_as(name).kind
    if kind not in (int, float) or not isinstance(values, str) or not (match := RANGE.fullmatch(values.strip())):
        return None
    low, high = (kind(declared_as(name).parse(end)) for end in match.groups()[:2])
    if not -math.inf < low < high < math.inf or (match[3] and low <= 0):
        raise UsageError(f"the range {name}={values} must rise{', from above 0' * bool(match[3])}")
    return low, high, bool(match[3])


def _values(name: str, values: Any) -> Sequence[Any]:
    if ends := _range(name, values):
        if ends[2] or not isinstance(ends[0], int):
            raise UsageError(f"--grid needs a list of values; for the range {name}={values}, use --random and --trials")
        values = range(ends[0], ends[1] + 1)
    if isinstance(values, range) and values:  # which is never listed
        if values[LARGEST_COUNT:]:
            raise UsageError(f"the axis {name} has more than {LARGEST_COUNT:.0e} values; give a shorter range")
        return values
    if isinstance(values, str):
        words = next(csv.reader([values.replace("\n", " ")], skipinitialspace=True), [])
        values = [declared_as(name).parse(word.strip()) for word in words if word.strip()]
    if not isinstance(values, Collection):
        values = list(itertools.islice(values, MOST_RUNS + 1)) if isinstance(values, Iterable) else [values]
        if len(values) > MOST_RUNS:
            raise UsageError(f"the axis {name} yields more than the {MOST_RUNS:,} runs of a sweep; give it as a range")
    if not (listed := list(values)):
        raise UsageError(f"the axis {name} has no values; list them, as in {name}=A,B")
    return listed

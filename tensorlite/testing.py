"""`torch.testing.assert_close`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.tensor import values_of
from tensorlite.errors import UsageError

__all__ = ["assert_close"]
TOLERANCES = {"float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}  # relative and absolute; integers must be equal


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False,
    check_dtype: bool = True, check_device: bool = True, msg: str | Callable[[str], str] | None = None,
) -> None:  # fmt: skip
    """Raise an AssertionError unless |actual − expected| ≤ atol + rtol |expected|, also inside lists and dicts."""
    if (rtol is None) != (atol is None):
        raise UsageError("give both rtol and atol, or neither")

    def compare(a: Any, b: Any, place: str) -> None:
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            require(a.keys() == b.keys(), f"the keys{place} differ in {a.keys() ^ b.keys()}")
            for key in a:
                compare(a[key], b[key], f"{place}[{key!r}]")
        elif isinstance(a, Sequence) and isinstance(b, Sequence) and not isinstance(a, str):
            require(len(a) == len(b), f"the lengths{place} are {len(a)} and {len(b)}")
            for at, pair in enumerate(zip(a, b, strict=True)):
                compare(*pair, f"{place}[{at}]")
        elif a is None or b is None:
            require(a is b, f"only one value{place} is None")
        else:
            compare_arrays(values_of(a), values_of(b), place)

    def compare_arrays(a: np.ndarray, b: np.ndarray, place: str) -> None:
        require(a.shape == b.shape, f"the shapes{place} are {a.shape} and {b.shape}")
        require(a.dtype == b.dtype or not check_dtype, f"the dtypes{place} are {a.dtype} and {b.dtype}")
        usual = max(TOLERANCES.get(x.dtype.name, (0, 0)) for x in (a, b))
        relative, absolute = usual if rtol is None or atol is None else (rtol, atol)
        exact = a.dtype.kind != "f" and b.dtype.kind != "f" and not relative + absolute
        if (wrong := np.asarray(a != b if exact else ~np.isclose(a, b, relative, absolute, equal_nan))).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            require(False, f"{wrong.sum():,} of {a.size:,} elements{place} are not close; at {at}, {a[at]} and {b[at]}")

    def require(holds: bool, complaint: str) -> None:
        if not holds:
            raise AssertionError(msg(complaint) if callable(msg) else msg or complaint)

    compare(actual, expected, "")

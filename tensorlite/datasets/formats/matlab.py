"""MATLAB's .mat files, through SciPy: each array is written out as NPY, under the names of its structs."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from tensorlite.datasets.files import File
from tensorlite.errors import DataError


def unpack_matlab(file: File, folder: Path) -> None:
    import scipy.io  # late: it is slow to load

    with file.open() as stream, warnings.catch_warnings(action="ignore"):
        try:
            content = scipy.io.loadmat(stream, simplify_cells=True)
        except (scipy.io.matlab.MatReadError, OSError, TypeError, LookupError, ArithmeticError) as error:
            raise DataError(f"{file} is cut short or damaged ({error}); download or copy it again") from None
    from_numpy = content.pop("mldata_descr_ordering", None) is not None  # as mnist-original, flattened by rows
    arrays = dict(_arrays({name: value for name, value in content.items() if not name.startswith("__")}))
    counts = {len(array) for array in arrays.values() if array.ndim == 1}
    counts = counts or {max(array.shape) for array in arrays.values()}
    for name, array in arrays.items():
        if len(array) not in counts and array.shape[-1] in counts:  # MATLAB's habit is to count along the last axis
            array = np.moveaxis(array, -1, 0)
        if from_numpy and array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
            array = array.reshape(-1, side, side)
        np.save(folder / f"{name}.npy", np.ascontiguousarray(array), allow_pickle=False)


def _arrays(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _arrays(value, f"{prefix}{quote(name, '')}-" if len(struct) > 1 else prefix)
            continue
        array = value.toarray() if hasattr(value, "toarray") else value
        if isinstance(array, np.ndarray) and array.dtype == object and all(isinstance(x, str) for x in array.flat):
            array = array.astype(str)
        if isinstance(array, np.ndarray) and array.size and array.ndim and array.dtype.kind in "buifU":
            yield prefix + quote(name, ""), array

"""Compiled kernels on disk.

Numba's own cache raises where nothing is writable, crashes on a damaged file, and misses edits to a helper in
another file. Here an entry is named after everything that went into it, carries a checksum, and is optional.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import os
import re
import sys
from pathlib import Path
from typing import Any

import platformdirs

from tensorlite.atomic import write_atomically
from tensorlite.errors import TensorliteError

CHECKSUM_BYTES, MOST_BYTES = 32, 256 << 20
KERNEL_IMPORT = re.compile(r"^from (tensorlite\.(?:cpu\.[\w.]+|loops|random)) import", re.MULTILINE)
_written = itertools.count()


def folder() -> Path:
    """Where entries go: under $NUMBA_CACHE_DIR if that is set, else in the user's cache."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    return Path(chosen, "tensorlite") if chosen else platformdirs.user_cache_path("tensorlite") / "kernels"


@functools.cache
def source_digest(module: str) -> str:
    """A digest of a module's source, and of the kernel modules that it imports from."""
    source = Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")
    imported = [source_digest(name) for name in KERNEL_IMPORT.findall(source) if name in sys.modules]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()


def describe(value: Any) -> str:
    """All that decides how a function compiles: its name, its source and whatever it closes over."""
    function = getattr(value, "py_func", value)
    if not inspect.isfunction(function):
        return repr(value)
    closed = [describe(cell.cell_contents) for cell in function.__closure__ or ()]
    return f"{function.__name__}:{function.__code__.co_firstlineno} {source_digest(function.__module__)} {closed}"


def read(name: str) -> bytes | None:
    """The entry, or None if it is missing or damaged."""
    try:
        content = (folder() / name).read_bytes()
    except OSError:
        return None
    checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == checksum else None


def write(name: str, payload: bytes) -> None:
    """Store an entry if the folder allows it. Other processes see all of it or nothing."""
    with contextlib.suppress(TensorliteError):
        write_atomically(folder() / name, hashlib.sha256(payload).digest() + payload, durable=False)
    if next(_written) % 256 == 0:
        _prune()


def _prune() -> None:
    """Remove the oldest entries until they take half of what they may. One that is still wanted is compiled again."""
    with contextlib.suppress(OSError):
        entries = sorted(((path.stat(), path) for path in folder().iterdir()), key=lambda pair: -pair[0].st_mtime)
        totals = list(itertools.accumulate(max(4096, status.st_size) for status, _ in entries))
        for (_, path), total in zip(entries, totals, strict=True):
            if totals[-1] > MOST_BYTES and total > MOST_BYTES // 2:
                path.unlink(missing_ok=True)

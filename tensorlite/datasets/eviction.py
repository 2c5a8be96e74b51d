"""Keeping the cache in order: work in progress is locked, and what is abandoned or long unused is removed."""

import contextlib
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

HOUR, DAY = 3600, 86_400
KEPT_SECONDS, KEPT_BYTES = 30 * DAY, 10 * 10**9


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder for work in progress. Its lock ends with the process, however that ends."""
    folder = parent / f".partial-{uuid.uuid4().hex}"
    with FileLock(lock := folder.with_suffix(".lock")):
        try:
            folder.mkdir()
            yield folder
        finally:
            remove(folder, lock)


def remove(*paths: Path) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            path.unlink()


def sweep(cache: Path) -> None:
    """Remove what killed processes left behind."""
    for partial in [*cache.glob("*/.partial-*"), *cache.glob("unpacked/*/.partial-*")]:
        with contextlib.suppress(OSError), FileLock(lock := partial.with_suffix(".lock"), timeout=0):
            remove(partial.with_suffix(""), lock)
    for pattern, kept_seconds in (("downloads/tmp*", HOUR), ("downloads/.*.part", KEPT_SECONDS)):
        for download in cache.glob(pattern):
            with contextlib.suppress(OSError):
                if time.time() - download.stat().st_mtime > kept_seconds:
                    remove(download)


def prune(cache: Path) -> None:
    """Remove entries unused for a month, and past KEPT_BYTES the least recently used. Today's and downloads stay."""
    total = 0
    with contextlib.suppress(OSError):  # another process is pruning
        entries = [*cache.glob("converted/[!.]*"), *cache.glob("unpacked/[!.]*")]
        for age, entry in sorted((time.time() - entry.stat().st_mtime, entry) for entry in entries):
            total += sum(path.stat().st_size for path in (entry, *entry.rglob("*")))
            if age > KEPT_SECONDS or (total > KEPT_BYTES and age > DAY):
                remove(entry)

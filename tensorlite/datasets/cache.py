"""Images converted once into a file that is memory-mapped from then on.

An entry is the pixels, the labels and other facts as NPY, a JSON trailer, the trailer's length and a CRC-32.
It appears whole or not at all, and is made again when it is damaged or its source has changed.
"""

import contextlib
import hashlib
import itertools
import json
import math
import os
import shutil
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs
from rich.console import Console
from rich.progress import Progress

from tensorlite.datasets import upkeep
from tensorlite.datasets.dataset import CHUNK_BYTES, Chunks, Notify, Split, check_size
from tensorlite.errors import DataError
from tensorlite.version import __version__

SMALL_BYTES, QUICK_SECONDS = 4 << 20, 1.0  # what is both small and quick to read is not worth keeping


class _OutdatedError(ValueError):
    """An entry was made from another version of its source."""


class Journal:
    """What a reader says besides its chunks: how many images will come, what it assumed, and facts about each."""

    def __init__(self) -> None:
        self.total: int | None = None
        self.notes: list[str] = []
        self.facts: dict[str, list[Any]] = defaultdict(list)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(values) for name, values in self.facts.items()}


Reader = Callable[[Journal], Chunks]


def folder() -> Path:
    """Where downloads and converted data sets are kept."""
    return Path(os.environ.get("TENSORLITE_CACHE") or platformdirs.user_cache_path("tensorlite"), "datasets")


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, notify: Notify | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to tell how much is done. The bar shows on a terminal, if the caller wants notices at all."""
    console = Console(stderr=True)
    columns = Progress.get_default_columns()[1:]
    if notify:
        notify(title)
    with Progress(*columns, console=console, transient=True, disable=not (notify and console.is_terminal)) as bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.update(task, completed=done)


def convert(name: str, slot: object, stamp: object, read: Reader, notify: Notify | None) -> tuple[Split, list[str]]:
    """What `read` yields and notes, from the cache if the entry for `slot` was made under the same `stamp`."""
    path, stamp = folder() / "converted" / _digest(slot), _digest((stamp, __version__))
    upkeep.sweep(folder())
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, EOFError), path.open("rb") as entry:
        if _checksum(entry, entry.seek(-4, os.SEEK_END)) == entry.read(4):
            _note_use(path)
            return _map(entry, stamp)
    upkeep.prune(folder())
    journal, first, started = Journal(), [], time.monotonic()
    chunks = read(journal)
    for chunk in chunks:
        first.append(chunk)
        if sum(images.nbytes for images, _ in first) > SMALL_BYTES or time.monotonic() - started > QUICK_SECONDS:
            break
    else:
        images, labels = map(np.concatenate, zip(*first, strict=True))
        return Split(images, labels, facts=journal.arrays()), journal.notes

    def fill(entry: IO[bytes]) -> None:
        with progress_bar(f"Preparing {name} (once).", journal.total, notify) as show:
            trailer = _write(entry, itertools.chain(first, chunks), name, show)
        for values in journal.arrays().values():
            np.save(entry, values, allow_pickle=False)
        ending = json.dumps(trailer | {"stamp": stamp, "notes": journal.notes, "facts": [*journal.facts]}).encode()
        entry.write(ending + len(ending).to_bytes(8, "little"))
        entry.write(_checksum(entry, entry.tell()))
        entry.flush()

    try:
        with _new_entry(path, fill) as new:
            return _map(new, stamp)
    except _OutdatedError:  # another process has put its own entry there
        raise DataError(f"{name} changed while it was being read; try again") from None
    except OSError as error:
        raise DataError(
            f"{name} cannot be converted into {path.parent}: {error.strerror}; make room, or set TENSORLITE_CACHE"
        ) from None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _checksum(entry: IO[bytes], length: int) -> bytes:
    """Of the first `length` bytes, after which it leaves the file."""
    checksum = entry.seek(0)
    for start in range(0, length, CHUNK_BYTES):
        checksum = zlib.crc32(entry.read(min(CHUNK_BYTES, length - start)), checksum)
    return checksum.to_bytes(4, "little")


def _note_use(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


@contextlib.contextmanager
def _new_entry(path: Path, fill: Callable[[IO[bytes]], None]) -> Iterator[IO[bytes]]:
    """A filled file, which has taken the name `path`. Where it cannot, it serves this run alone.

    Windows renames no file that is open or mapped, and replaces none.
    """
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        with tempfile.TemporaryFile() as entry:
            fill(entry)
            yield entry
        return
    with upkeep.scratch_folder(path.parent) as scratch:
        with (new := scratch / "entry").open("w+b") as entry:
            fill(entry)
            os.fsync(entry.fileno())
        try:
            new.replace(path)
        except PermissionError:
            with new.open("rb") as entry, tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(entry, copy)
                yield copy
            return
    with path.open("rb") as entry:
        yield entry


def _write(entry: IO[bytes], chunks: Chunks, name: str, show: Callable[[int], None]) -> dict[str, Any]:
    digest, all_labels, count = hashlib.sha256(), [], 0
    for images, labels in chunks:
        pixels = np.ascontiguousarray(images)
        count += len(pixels)
        check_size(name, count, pixels.shape[1:])
        entry.write(pixels.data)
        digest.update(pixels.data)
        all_labels.append(labels)
        show(count)
    np.save(entry, np.concatenate(all_labels), allow_pickle=False)
    return {"shape": [count, *pixels.shape[1:]], "digest": digest.hexdigest()}


def _map(entry: IO[bytes], stamp: object) -> tuple[Split, list[str]]:
    entry.seek(-12, os.SEEK_END)
    length = int.from_bytes(entry.read(8)[:4], "little")
    entry.seek(-12 - length, os.SEEK_END)
    trailer = json.loads(entry.read(length))
    if trailer["stamp"] != stamp:
        raise _OutdatedError
    entry.seek(math.prod(trailer["shape"]))
    labels = np.load(entry, allow_pickle=False)
    facts = {name: np.load(entry, allow_pickle=False) for name in trailer["facts"]}
    images = np.memmap(entry, np.uint8, "r", shape=tuple(trailer["shape"]))
    return Split(np.asarray(images), labels, trailer["digest"], facts), trailer["notes"]


def unpack(archive: Path, stamp: object, write: Callable[[Path], None]) -> Path:
    """A folder in the cache that `write` has filled with the files of an archive that cannot be read in place."""
    slot = folder() / "unpacked" / _digest(archive.resolve())
    upkeep.sweep(folder())
    for target in slot.glob("[!.]*"):
        if target.name == _digest((stamp, _contents(target))):
            _note_use(slot)
            return target
        upkeep.remove(target)
    upkeep.prune(folder())
    slot.mkdir(parents=True, exist_ok=True)
    with upkeep.scratch_folder(slot) as scratch:
        (files := scratch / "files").mkdir()
        write(files)
        target = slot / _digest((stamp, _contents(files)))
        with contextlib.suppress(OSError):  # another process may have been quicker
            files.rename(target)
    return target


def _contents(top: Path) -> list[tuple[str, int, int]]:
    """Changes when a file below `top` is lost or written to."""
    paths = sorted(os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names)
    return [(path.removeprefix(str(top)), (status := os.stat(path)).st_size, status.st_mtime_ns) for path in paths]

"""Images converted once into a file that is memory-mapped from then on.

An entry is the pixels, the labels as NPY, a JSON trailer and the trailer's length. It appears whole or not at all, and
is made again when it is damaged or its source has changed.
"""

import contextlib
import hashlib
import itertools
import json
import math
import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs
from rich.console import Console
from rich.progress import Progress

from tensorlite import __version__
from tensorlite.datasets.dataset import MOST_BYTES, Chunks, Notify, Split, check_size
from tensorlite.errors import DataError

SMALL_BYTES, QUICK_SECONDS = 4 << 20, 1.0  # what is both small and quick to read is not worth keeping


class Journal:
    """What a reader says besides its chunks: how many images will come, and what it assumed."""

    def __init__(self) -> None:
        self.total: int | None = None
        self.notes: list[str] = []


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
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, EOFError), path.open("rb") as entry:
        return _map(entry, stamp)
    journal, first, started = Journal(), [], time.monotonic()
    chunks = read(journal)
    for chunk in chunks:
        first.append(chunk)
        if sum(images.nbytes for images, _ in first) > SMALL_BYTES or time.monotonic() - started > QUICK_SECONDS:
            break
    else:
        images, labels = map(np.concatenate, zip(*first, strict=True))
        return Split(images, labels), journal.notes
    try:
        with _new_entry(path) as entry, progress_bar(f"Preparing {name} (once).", journal.total, notify) as show:
            trailer = _write(entry, itertools.chain(first, chunks), name, show)
            ending = json.dumps(trailer | {"stamp": stamp, "notes": journal.notes}).encode()
            entry.write(ending + len(ending).to_bytes(8, "little"))
            return _map(entry, stamp)
    except OSError as error:
        raise DataError(
            f"{name} cannot be converted into {path.parent}: {error.strerror}; make room, or set TENSORLITE_CACHE"
        ) from None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


@contextlib.contextmanager
def _new_entry(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the name `path` once it is whole. Where the cache is read-only, it serves this run alone."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        with tempfile.TemporaryFile() as entry:
            yield entry
        return
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        with Path(scratch, "entry").open("w+b") as entry:
            yield entry
            os.fsync(entry.fileno())
        Path(scratch, "entry").replace(path)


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
    entry.seek(-8, os.SEEK_END)
    length = int.from_bytes(entry.read(8)[:4], "little")
    entry.seek(-8 - length, os.SEEK_END)
    trailer = json.loads(entry.read(length))
    if trailer["stamp"] != stamp:
        raise ValueError("the source has changed")
    entry.seek(math.prod(trailer["shape"]))
    labels = np.load(entry, allow_pickle=False)
    images = np.memmap(entry, np.uint8, "r", shape=tuple(trailer["shape"]))
    return Split(np.asarray(images), labels, trailer["digest"]), trailer["notes"]


def unpack(archive: Path, stamp: object) -> Path:
    """A folder in the cache with the plain files of a tar archive, which is too slow to read out of order."""
    slot = folder() / "unpacked" / _digest(archive.resolve())
    target = slot / _digest(stamp)
    if target.is_dir():
        return target
    slot.mkdir(parents=True, exist_ok=True)
    for outdated in slot.glob("[!.]*"):
        if outdated != target:
            shutil.rmtree(outdated, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=slot) as scratch, tarfile.open(archive) as tar:
        (files := Path(scratch, "files")).mkdir()
        size = 0
        for member in filter(tarfile.TarInfo.isfile, tar):
            if (size := size + member.size) > MOST_BYTES:
                raise DataError(f"{archive} unpacks to more than the limit of {MOST_BYTES // 10**9} GB")
            if not (path := (files / member.name).resolve()).is_relative_to(files.resolve()):
                raise DataError(f"{archive} would unpack {member.name} outside its own folder, and is refused")
            path.parent.mkdir(parents=True, exist_ok=True)
            tar.makefile(member, path)
        with contextlib.suppress(OSError):  # another process may have been quicker
            files.rename(target)
    return target

"""Images converted once into a file that is memory-mapped from then on.

An entry is a zip without compression: the pixels, the labels and other facts as NPY, and a JSON description.
It appears whole or not at all, and is made again when it is damaged or its source has changed.
"""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs
from rich.console import Console
from rich.progress import Progress

from tensorlite.datasets import eviction
from tensorlite.datasets.dataset import Chunks, Notify, Split, check_size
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
    eviction.sweep(folder())
    with contextlib.suppress(Exception), path.open("rb") as entry:  # a damaged zip fails in many ways
        if zipfile.ZipFile(entry).testzip() is None:
            _note_use(path)
            return _map(entry, stamp)
    eviction.prune(folder())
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
        with (
            progress_bar(f"Preparing {name} (once).", journal.total, notify) as show,
            zipfile.ZipFile(entry, "w") as zipped,
        ):
            with zipped.open("pixels", "w", force_zip64=True) as member:
                about = {"offset": entry.tell(), "stamp": stamp}
                layout, labels = _write(member, itertools.chain(first, chunks), name, show)
            for key, values in {"labels": labels, **journal.arrays()}.items():
                with zipped.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)
            zipped.writestr(
                "about.json", json.dumps(about | layout | {"notes": journal.notes, "facts": [*journal.facts]})
            )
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
    with eviction.scratch_folder(path.parent) as scratch:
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


def _write(entry: IO[bytes], chunks: Chunks, name: str, show: Callable[[int], None]) -> tuple[dict, np.ndarray]:
    digest, all_labels, count = hashlib.sha256(), [], 0
    for images, labels in chunks:
        pixels = np.ascontiguousarray(images)
        count += len(pixels)
        check_size(name, count, pixels.shape[1:])
        entry.write(pixels.data)
        digest.update(pixels.data)
        all_labels.append(labels)
        show(count)
    return {"shape": [count, *pixels.shape[1:]], "digest": digest.hexdigest()}, np.concatenate(all_labels)


def _map(entry: IO[bytes], stamp: object) -> tuple[Split, list[str]]:
    entry.seek(0)
    with np.lib.npyio.NpzFile(entry) as zipped:
        if (about := json.loads(bytes(zipped["about.json"])))["stamp"] != stamp:
            raise _OutdatedError
        labels, facts = zipped["labels"], {name: zipped[name] for name in about["facts"]}
    images = np.memmap(entry, np.uint8, "r", about["offset"], tuple(about["shape"]))
    return Split(np.asarray(images), labels, about["digest"], facts), about["notes"]


def unpack(archive: Path, stamp: object, write: Callable[[Path], None]) -> Path:
    """A folder in the cache that `write` has filled with the files of an archive that cannot be read in place."""
    slot = folder() / "unpacked" / _digest(archive.resolve())
    eviction.sweep(folder())
    for target in slot.glob("[!.]*"):
        if target.name == _digest((stamp, _contents(target))):
            _note_use(slot)
            return target
        eviction.remove(target)
    eviction.prune(folder())
    slot.mkdir(parents=True, exist_ok=True)
    with eviction.scratch_folder(slot) as scratch:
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

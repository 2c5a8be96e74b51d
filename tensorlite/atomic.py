"""Writing a file so that a crash leaves either the old one or the new one."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from tensorlite.errors import RunError, UsageError

BAD_PLACE = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """A block whose failures are explained as those to write `path`."""
    try:
        yield
    except BAD_PLACE as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; choose another place") from error
    except OSError as error:
        kept = "the file that was there is unchanged; " if path.exists() else ""
        raise RunError(f"cannot write {path}: {error.strerror}; {kept}make room on the disk and try again") from error


def write_atomically(path: Path, content: bytes | Iterable[bytes], durable: bool = True) -> None:
    """Write beside `path`, and rename over it. If `durable`, the new file outlasts a power cut."""
    partial = path.parent / f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial"
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    if durable:
        _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut. Windows and some network file systems cannot sync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

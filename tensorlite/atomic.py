"""Writing a file so that a crash leaves either the old one or the new one."""

import contextlib
import os
import threading
from pathlib import Path

from tensorlite.errors import RunError, UsageError

BAD_PLACE = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Write beside `path`, and rename over it. If `durable`, the new file outlasts a power cut."""
    partial = path.parent / f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    except BAD_PLACE as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; choose another place") from error
    except OSError as error:
        kept = "the file that was there is unchanged; " if path.exists() else ""
        raise RunError(f"cannot write {path}: {error.strerror}; {kept}make room on the disk and try again") from error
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

"""Keeping what could be lost: copies of states under new names, and files that no output may replace."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

from tensorlite.atomic import write_atomically
from tensorlite.errors import StateError, TensorliteError, UsageError
from tensorlite.store.database import FILE_NAME
from tensorlite.store.state import LAST, PREFIX, load_state


def free_name(folder: Path, stem: str) -> Path:
    """`stem.safetensors` or, if that is taken, `stem-2.safetensors` and so on."""
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.safetensors" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def keep_copy(path: Path, stem: str) -> Path:
    """Copy a state to a free name beside it, unless the same copy is there already."""
    content = path.read_bytes()
    for copy in sorted(path.parent.glob(f"{stem}*.safetensors")):
        if copy.stat().st_size == len(content) and copy.read_bytes() == content:
            return copy
    write_atomically(copy := free_name(path.parent, stem), content)
    return copy


def rescue(write: Callable[[Path], None], out: Path) -> Path | None:
    """Save a state that the folder `out` cannot take in a new one beside it, or else among the temporary files."""
    out = out if out.name not in ("", "..") else out / "run"
    for parent in (out.parent, Path(tempfile.gettempdir())):
        with contextlib.suppress(OSError, TensorliteError):
            folder = parent / Path(tempfile.mkdtemp(prefix=f"{out.name}-rescued-", dir=parent)).name
            try:
                write(folder / LAST)
            except TensorliteError:
                folder.rmdir()
                raise
            return folder / LAST
    return None


def protect(output: Path, *inputs: Path | str | None) -> None:
    """Refuse to write `output` in place of one of the `inputs`, of a database, or of a state that can be resumed."""
    is_input = output.is_file() and any(each and Path(each).exists() and output.samefile(each) for each in inputs)
    if cause := _worth_keeping(output) or "an input of this command" * is_input:
        raise UsageError(f"{output} is {cause}; choose another name")


def _worth_keeping(path: Path) -> str | None:
    if path.resolve().name.startswith(FILE_NAME):
        return "a name of the metrics database"
    if not path.is_file():
        return None
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(2**20)
        if start.startswith(b"SQLite format"):
            return "a database"
        try:
            return "a state that can be resumed" if start[8:9] == b"{" and load_state(path).position else None
        except StateError:  # such as one from a newer release
            return "a run's state" if f'"{PREFIX}position"'.encode() in start else None
    return None

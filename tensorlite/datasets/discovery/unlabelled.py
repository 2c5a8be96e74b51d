"""What a model can be asked about at a path, with labels or without: pictures, or the rows of a table or an array."""

import contextlib
from pathlib import Path, PurePosixPath

from tensorlite.datasets import adapting
from tensorlite.datasets.dataset import Split
from tensorlite.datasets.discovery import pairing
from tensorlite.datasets.discovery.sources import gather, is_picture
from tensorlite.datasets.files import FOREIGN, File, walk
from tensorlite.datasets.formats.archives import ARCHIVES, members
from tensorlite.datasets.options import ReadOptions
from tensorlite.datasets.preparation import Preparation
from tensorlite.errors import DataError
from tensorlite.terminal import natural


def inputs_at(
    path: Path, preparation: Preparation, stack: contextlib.ExitStack, options: ReadOptions
) -> list[File | Path] | Split:
    """The pictures in a folder or an archive, which can be read until `stack` closes; or rows, fitted to the model."""
    file = File(path, PurePosixPath(path.name))
    if not path.is_dir() and (not path.is_file() or is_picture(file)):
        return [path]
    if path.is_file() and file.kind in FOREIGN:
        raise file.refusal()
    if path.is_file() and file.kind not in (*ARCHIVES, *pairing.READERS):
        return [path]
    files = walk(path) if path.is_dir() else members(file, stack) if file.kind in ARCHIVES else [file]
    if pictures := [each for each in files if is_picture(each)]:
        return sorted(pictures, key=natural)
    if path.is_dir():
        raise DataError(f"{path} holds no pictures; to ask about a table or an array, name its file")
    if file.kind in ARCHIVES:
        parts = [(name, part) for each in gather(files, stack, options).values() for name, part in each.parts.items()]
        parts = [(name, part) for name, part in parts if part["images"]]
        if len(parts := [each for each in parts if each[0] == "test"] or parts) != 1:
            raise DataError(f"{path} holds {'several sets of' if parts else 'no'} images; name a file with one set")
        files = pairing.image_files(parts[0][1])
    notes: list[str] = []
    rows = pairing.read_rows(files, options.with_habits_of(preparation), notes)
    for note in dict.fromkeys(notes) if options.notify else ():
        options.notify(note)  # type: ignore[misc]
    rows = Split(rows.images, rows.facts["row"], rows.digest, name=rows.name)
    return rows if rows.images.shape[1:] == preparation.shape else adapting.resize_split(rows, preparation.shape)

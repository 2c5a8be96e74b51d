"""Reading many picture files into images, of which a few may be broken."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tensorlite.datasets.cache import Journal
from tensorlite.datasets.classes import listing
from tensorlite.datasets.dataset import Chunks
from tensorlite.datasets.files import USELESS, File
from tensorlite.datasets.formats.pictures import as_shown, check_picture_size, open_picture
from tensorlite.datasets.preparation import Preparation
from tensorlite.datasets.sampling import content_key
from tensorlite.errors import DataError

CHUNK = 64
FEW, FEW_SHARE = 3, 0.05  # so many broken pictures are skipped, or this share if that is more
GLANCE_SIDE = 256  # a large JPEG is sampled at a size of at least this, which is much quicker


def open_file(file: File, least_side: int | None = None) -> Image.Image:
    try:
        with file.open() as stream:
            return open_picture(stream, str(file), least_side)
    except DataError:
        if file.kind in USELESS.keys() - {"unknown"}:
            raise file.refusal() from None
        raise


def open_any(source: str | Path | File | Image.Image) -> Image.Image:
    if isinstance(source, Image.Image):
        check_picture_size(source, getattr(source, "filename", "") or "the picture")
        return as_shown(source)
    return open_file(source) if isinstance(source, File) else open_picture(source)


def sample_of(files: list[File], count: int) -> Iterator[tuple[File, Image.Image]]:
    """About `count` of the pictures that open, evenly spread."""
    opened = False
    for file in files[:: max(1, len(files) // count)]:
        with contextlib.suppress(DataError):
            picture, opened = open_file(file, GLANCE_SIDE), True
            yield file, picture
    if not opened:
        open_file(files[0])


def read_pictures(files: list[File], preparation: Preparation, journal: Journal) -> Chunks:
    """Images, and in place of labels their positions in `files`."""
    journal.total, broken = len(files), {}
    for start in range(0, len(files), CHUNK):
        images = {}
        for position, file in enumerate(files[start : start + CHUNK], start):
            try:
                picture = open_file(file)
                images[position], found = preparation.image(picture)
            except DataError as error:
                broken[str(file)] = error
                continue
            journal.facts["found"].append(found)
            journal.facts["key"].append(content_key(np.asarray(picture)))
        if len(broken) > min(max(FEW, FEW_SHARE * len(files)), len(files) / 3):
            raise DataError(
                f"too many pictures cannot be read, {len(broken):,} of the first {position + 1:,}: "
                f"{listing([*broken], 5)}. The first: {next(iter(broken.values()))}"
            )
        if images:
            yield np.stack([*images.values()]), np.array([*images], np.int64)
    journal.notes += [f"Warning: skipped a picture: {error}." for error in [*broken.values()][:10]]
    if rest := [*broken][10:]:
        journal.notes.append(f"Warning: skipped {len(rest):,} more: {', '.join(rest)}.")

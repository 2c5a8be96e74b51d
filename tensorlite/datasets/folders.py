"""Pictures in folders, one folder for each class."""

import re

import numpy as np
from PIL import Image, ImageChops, ImageOps

from tensorlite.datasets.adapting import fit_picture
from tensorlite.datasets.cache import Journal
from tensorlite.datasets.dataset import Chunks, Shape, spell
from tensorlite.datasets.files import USELESS, File
from tensorlite.datasets.pictures import open_picture

USUAL_SIDE, MOST_KEPT_SIDE = 28, 64
SAMPLE, CHUNK = 32, 64
PAPER, COLOURED = 150, 16  # how bright a page's border is at least; how far channels differ where there is colour


def read_pictures(files: list[File], journal: Journal, size: int | None = None) -> Chunks:
    """A sample settles the shape, unless `size` gives the side. Grey pictures on paper become light on dark."""
    files = _in_order(files)
    sizes, coloured, papers = zip(
        *(_looks(_open(file)) for file in files[:: max(1, len(files) // SAMPLE)]), strict=True
    )
    width, height = (size, size) if size else sizes[0]
    if not size and (len(set(sizes)) > 1 or max(width, height) > MOST_KEPT_SIDE):
        width = height = USUAL_SIDE
    ink_on_paper = np.mean(papers) > 0.5 and np.mean(coloured) <= 0.5
    shape: Shape = (3 if any(coloured) and not ink_on_paper else 1, height, width)
    journal.total, resized = len(files), 0
    for start in range(0, len(files), CHUNK):
        images, chunk = [], files[start : start + CHUNK]
        for picture in map(_open, chunk):
            resized += picture.size != (width, height)
            images.append(fit_picture(ImageOps.invert(picture) if ink_on_paper else picture, shape))
        yield np.stack(images), np.array([file.relative.parent.name for file in chunk])
    if resized:
        journal.notes.append(f"Pictures were resized to {spell(shape[1:])}; --image-size overrides.")
    if ink_on_paper:
        journal.notes.append("Pictures are dark on light, and were inverted.")


def _in_order(files: list[File]) -> list[File]:
    """By name if no two share one, which keeps the order of an export, and else by class. 2.png precedes 10.png."""
    unique = len({file.relative.name for file in files}) == len(files)

    def padded(file: File) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.relative.name if unique else str(file.relative))

    return sorted(files, key=padded)


def _open(file: File) -> Image.Image:
    if file.kind in USELESS.keys() - {"unknown"}:
        raise file.refusal()
    with file.open() as stream:
        return open_picture(stream, name=str(file))


def _looks(picture: Image.Image) -> tuple[tuple[int, int], bool, bool]:
    """Its size, whether it has colour, and whether its border is as bright as paper."""
    grey = picture.convert("L")
    coloured = np.asarray(ImageChops.difference(picture, grey.convert(picture.mode))).max() > COLOURED
    pixels = np.asarray(grey)
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return picture.size, bool(coloured), bool(np.percentile(border, 20) > PAPER)

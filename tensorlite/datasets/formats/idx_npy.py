"""Files that hold one array behind a header: IDX, and NPY, which is also what an .npz archive is made of."""

import math
import struct
import tokenize
import warnings
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tensorlite.datasets.cache import Journal
from tensorlite.datasets.dataset import CHUNK_BYTES, Chunks, check_size, rows_in_chunk, spell
from tensorlite.datasets.files import File
from tensorlite.datasets.formats.pixel_ranges import Unflattener, describe, find_levels, flat_shape, to_bytes
from tensorlite.datasets.options import ReadOptions
from tensorlite.errors import DataError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CHANNELS = (1, 3, 4)
MOST_WHOLE_BYTES = 2 << 30  # of an array that has to be read in one piece


class Header(NamedTuple):
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def header_of(file: File) -> Header:
    with file.open() as stream:
        header = _read_header(file, stream)
    if header.size_bytes > file.most_bytes:
        raise _cut_short(file, header)
    return header


def _cut_short(file: File, header: Header) -> DataError:
    promise = f"its header promises {header.shape[0]:,} rows ({header.size_bytes:,} bytes)"
    return DataError(f"{file} is cut short or damaged: {promise}, more than it holds; download it again")


def _read_header(file: File, stream: IO[bytes]) -> Header:
    if file.kind not in ("idx", "npy"):
        raise file.refusal()
    try:
        if file.kind == "idx":
            _, _, code, rank = stream.read(4)
            header = Header(struct.unpack(f">{rank}I", stream.read(4 * rank)), False, np.dtype(IDX_TYPES[code]))
        else:
            with warnings.catch_warnings(action="ignore"):
                old = npy.read_magic(stream) == (1, 0)
                header = Header(*(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream))
    except (ValueError, TypeError, SyntaxError, struct.error, tokenize.TokenError):
        raise DataError(f"{file} has a header that is cut short or damaged; download or save it again") from None
    if header.dtype.kind not in "buifUS":
        raise DataError(f"{file} holds objects, which are never unpickled; save plain arrays of numbers or text")
    if min((*header.shape, header.dtype.itemsize)) < 1 or not header.shape:
        raise DataError(f"{file} holds nothing: its shape is {header.shape}")
    return header


def _rows(file: File, step: int) -> Iterator[np.ndarray]:
    """The array, `step` rows at a time."""
    with file.open() as stream:
        shape, column_major, dtype = header = _read_header(file, stream)
        row_bytes = header.size_bytes // shape[0]
        if column_major and header.size_bytes > MOST_WHOLE_BYTES:
            raise DataError(f"{file} is too large to read in Fortran order; save it with numpy.ascontiguousarray")
        step = shape[0] if column_major else step
        for start in range(0, shape[0], step):
            wanted = min(step, shape[0] - start) * row_bytes
            if len(content := stream.read(wanted)) < wanted:
                raise _cut_short(file, header)
            yield np.frombuffer(content, dtype).reshape(-1, *shape[1:], order="F" if column_major else "C")
        if stream.read(1):  # reading to the end also verifies a gzip's checksum
            raise DataError(f"{file} holds more than the {shape[0]:,} rows that its header promises; it is damaged")


def read_array(file: File) -> np.ndarray:
    """A small array, such as one of labels, in one piece."""
    if header_of(file).size_bytes > MOST_WHOLE_BYTES:
        raise DataError(f"{file} is too large to hold labels; it is damaged")
    return np.concatenate(list(_rows(file, CHUNK_BYTES)))


def read_images(file: File, journal: Journal, options: ReadOptions) -> Chunks:
    count, *stored = shape = header_of(file).shape
    flat = flat_shape(stored[0]) if len(stored) == 1 else None
    stored = [*flat] if flat else [1, *stored] if len(stored) == 2 else stored
    if len(stored) != 3 or (stored[0] not in CHANNELS and stored[2] not in CHANNELS):
        raise DataError(f"{file} has the shape {spell(shape)}, but images are N×H×W, N×H×W×C, N×C×H×W or flat squares")
    axes = (0, 1, 2, 3) if stored[0] in CHANNELS and stored[0] <= stored[2] else (0, 3, 1, 2)
    check_size(file, count, tuple(stored))
    journal.total, step, unflatten = count, rows_in_chunk(tuple(stored)), Unflattener()
    levels = find_levels(file, _rows(file, step), options)
    journal.notes += describe(levels)
    for rows in _rows(file, step):
        pixels = to_bytes(rows, levels)
        yield unflatten(pixels) if flat else pixels.reshape(-1, *stored).transpose(axes), np.zeros(0, np.int64)

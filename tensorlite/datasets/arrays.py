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
from tensorlite.datasets.dataset import CHUNK_BYTES, Chunks, Shape, check_size, rows_in_chunk, spell
from tensorlite.datasets.files import File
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


def image_layout(name: object, shape: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    """How one image of an array (N, ...) is stored, as three axes, and the order that makes a batch (N, C, H, W)."""
    stored = shape[1:]
    if len(stored) == 1 and stored[0] > 1 and math.isqrt(stored[0]) ** 2 == stored[0]:
        stored = (math.isqrt(stored[0]),) * 2
    if len(stored) == 2:
        stored = (1, *stored)
    if len(stored) != 3 or (stored[0] not in CHANNELS and stored[2] not in CHANNELS):
        raise DataError(f"{name} has the shape {spell(shape)}, but images are N×H×W, N×H×W×C or N×C×H×W")
    return stored, (0, 1, 2, 3) if stored[0] in CHANNELS and stored[0] <= stored[2] else (0, 3, 1, 2)


def read_pair(images: File, labels: File, journal: Journal) -> Chunks:
    """Images and their labels from two files."""
    image_header, label_header = header_of(images), header_of(labels)
    if len(image_header.shape) == 1 or len(label_header.shape) > 2:
        wrong, found = (images, "labels") if len(image_header.shape) == 1 else (labels, "images")
        raise DataError(f"{wrong} holds {found}, whatever its name says; were the files swapped?")
    count, (stored, axes) = image_header.shape[0], image_layout(images, image_header.shape)
    check_size(images, count, stored)
    if count != label_header.shape[0]:
        raise DataError(
            f"{images} has {count:,} images but {labels} has {label_header.shape[0]:,} labels; the counts must be "
            "equal, so one of the files is damaged or belongs to another split"
        )
    if label_header.size_bytes > MOST_WHOLE_BYTES:
        raise DataError(f"{labels} is too large for {count:,} labels; it is damaged")
    targets = plain_labels(labels, np.concatenate(list(_rows(labels, CHUNK_BYTES))))
    journal.total, step, start = count, rows_in_chunk(stored), 0
    gain = 1 if image_header.dtype == np.uint8 else pixel_gain(images, _rows(images, step))
    if gain != 1:
        journal.notes.append("Pixels run from 0 to 1.")
    for rows in _rows(images, step):
        yield to_bytes(rows, gain).reshape(-1, *stored).transpose(axes), targets[start : start + len(rows)]
        start += len(rows)


def pixel_gain(name: object, chunks: Iterator[np.ndarray]) -> int:
    """255 for pixels that run from 0 to 1, and 1 for pixels that run from 0 to 255."""
    brightest, fractions = 0.0, False
    for chunk in chunks:
        if chunk.dtype.kind in "US":
            raise DataError(f"{name} holds text where pixels should be")
        if not (chunk.min() >= 0 and chunk.max() <= 255):
            raise DataError(f"{name} has pixels from {chunk.min()} to {chunk.max()}; scale them to 0..255 or 0..1")
        brightest = max(brightest, float(chunk.max()))
        fractions = fractions or (chunk.dtype.kind == "f" and bool((chunk % 1).any()))
    if 1.001 < brightest < 4 and fractions:
        raise DataError(f"{name} has pixels up to {brightest:g}, which fits neither 0..1 nor 0..255; scale them")
    return 255 if brightest <= 1.001 else 1


def to_bytes(pixels: np.ndarray, gain: int) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    scaled = pixels if gain == 1 else pixels * np.float32(gain)
    return np.rint(scaled, out=np.empty(pixels.shape, np.uint8), casting="unsafe")


def plain_labels(name: object, labels: np.ndarray) -> np.ndarray:
    """Labels as a list of whole numbers or of text, from a list, a column or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind in "US" or not ((labels == 1).sum(1) == 1).all() or np.count_nonzero(labels) > len(labels):
            raise DataError(f"{name} has the shape {spell(labels.shape)} but is not one-hot; give one label an image")
        return labels.argmax(axis=1)
    labels = labels.ravel()
    if labels.dtype.kind in "US":
        return np.char.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels
    if not (whole := (np.abs(labels.astype(np.float64)) < 2**31) & (labels == np.floor(labels))).all():
        raise DataError(f"{name} has the label {labels[~whole][0]}; labels are small whole numbers, or names")
    return labels.astype(np.int64)

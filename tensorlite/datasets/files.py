"""A user's files, whether plain, compressed or inside an archive, and what each holds, judged by its content."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import math
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tensorlite.datasets.dataset import MOST_IMAGES
from tensorlite.errors import DataError, TensorliteError

COMPRESSIONS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}
GZIP_BEST_RATIO = 1032
CIFAR_PIXELS = 3 * 32 * 32
MOST_LINE_CHARACTERS = 2_000_000
BLANK = ' \t\n,;|"`\x1a\xa0'
HEAD_BYTES = 16_384
DAMAGE = (EOFError, ValueError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError)
LITTER = re.compile(r"\..*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini", re.IGNORECASE)
SIGNATURES = {
    "idx": rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]",
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar",
    "HDF5": rb"\x89HDF|MATLAB 7\.3",
    "matlab": rb"MATLAB 5",
    "parquet": rb"PAR1",
    "picture": rb"\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|P[1-6]\s",
    "empty": rb"\Z",
    "pointer": rb"version https://git-lfs",
    "page": rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head))",
    "pickle": rb"\x80[\x02-\x05]|\(dp\d|\]q\x01|\}q\x01",
    "7z": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "compress (.Z)": rb"\x1f\x9d",
    "Arrow": rb"ARROW1|FEA1|\xff{4}.{2}\0\0\x10\0\0\0",
    "TFRecord": rb".{4}\0{4}.{4}\x0a",
    "SQLite": rb"SQLite format 3",
    "LMDB": rb".{16}\xde\xc0\xef\xbe",
    "Excel": rb"\xd0\xcf\x11\xe0",
    "R": rb"RD[XA]\d\n|X\n\0\0\0[\x02\x03]",
    "safetensors": rb'.{4}\0{4}\{"',
    "JSON": rb'\s*(\[\s*)*\{\s*"|\s*\[\s*\[',
    "ARFF": rb"(?i:(%[^\n]*+\n|\s)*+@relation)",
    "PDF": rb"%PDF",
    "HEIC": rb".{4}ftyp(hei[cx]|mif1)",
    "DICOM": rb".{128}DICM",
    "NIfTI": rb".{344}n[+i]1\0",
    "libsvm": rb"(\xef\xbb\xbf)?(#[^\n]*+\n|[-+\d.\s]*?\n)*+ *[-+\d.]+([ \t]+\d+:[-+.\deE]+){2}",
}
FORMS = "IDX, NumPy, CSV, LIBSVM, CIFAR, MATLAB or Parquet"
FOREIGN = {  # sound files that are not read, and what to do
    **dict.fromkeys(["7z", "RAR", "Zstandard", "compress (.Z)"], "unpack it first"),
    **dict.fromkeys(["HDF5", "TFRecord", "LMDB", "safetensors", "JSON", "NIfTI"], "save its arrays with numpy.savez"),
    **dict.fromkeys(["SQLite", "Excel", "R", "ARFF", "Arrow"], "save its table as CSV or Parquet"),
    **dict.fromkeys(["PDF", "HEIC", "DICOM"], "save it as JPEG or PNG"),
}
USELESS = {
    "empty": "is empty; download or save it again",
    "pointer": "is a Git LFS pointer, not the data; fetch the real file with `git lfs pull`",
    "page": "is a web page, not data, as a dead link often gives; download it again",
    "pickle": "is a pickle, which could run code and is never opened; save the arrays with numpy.savez",
    "unknown": f"is in no form that tensorlite knows: it is not an archive, nor a whole {FORMS} file",
    **{form: f"is in the {form} format, which tensorlite does not read; {cure}" for form, cure in FOREIGN.items()},
}
MEASUREMENTS = (
    "A table of measurements is for Python: tl.fit(nn.Sequential(nn.BatchNorm1d(COLUMNS), nn.Linear(COLUMNS, 64), "
    "nn.ReLU(), nn.Linear(64, CLASSES)), (inputs, labels), adam=True, epochs=100)"
)
ROW_OF_NUMBERS = re.compile(r'(?:[,;\t|][ "]{0,9}[-+.\d][-+.\deE]{0,30}(?:,\d{1,20})??[ "]{0,9}){4}')
SPACED_NUMBERS = re.compile(r"(?: {1,20}[-+.\d][-+.\deE]{0,30}){15}")
ROW_OF_NAMES = re.compile(r"(?:[,;\t|][^,;\t|\r\n]{0,30}){200}")  # a header that fills the head by itself


NumberedLine = tuple[int, str]  # its number, from 1, and its text


class FormError(DataError):
    """A sound file, in a form that is not read."""


@contextlib.contextmanager
def blaming(name: object) -> Iterator[None]:
    """Turn the ways in which reading a file can fail into our own error."""
    try:
        yield
    except TensorliteError:
        raise
    except DAMAGE as error:
        raise DataError(f"{name} is cut short or damaged ({error}); download or copy it again") from None
    except (OSError, RuntimeError) as error:  # zipfile raises the second for passwords and unknown compression
        raise DataError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


@dataclass(frozen=True)
class File:
    """`path` is on disk: the file itself, or the zip that it is a `member` of. `relative` is its place below what the
    user named, and `container` is the archive that it came from.
    """

    path: Path
    relative: PurePosixPath
    archive: zipfile.ZipFile | None = None
    member: str = ""
    container: "File | None" = None

    def __str__(self) -> str:
        return f"{self.container}/{self.member}" if self.container else str(self.path)

    @property
    def packed_as(self) -> str | None:
        return self.container.kind if self.container else None

    @property
    def nesting(self) -> int:
        return self.container.nesting + 1 if self.container else 0

    def stored(self) -> IO[bytes]:
        return self.archive.open(self.member) if self.archive else self.path.open("rb")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its content, unpacked if it is compressed."""
        with blaming(self), self.stored() as stored:
            start = stored.peek(8)  # type: ignore[attr-defined]
            yield next((opener(stored) for magic, opener in COMPRESSIONS.items() if re.match(magic, start)), stored)

    def lines(self) -> Iterator[NumberedLine]:
        """The lines that are not blank."""
        with self.open() as stream, io.TextIOWrapper(stream, json.detect_encoding(self.head()), "replace") as text:
            for number, line in enumerate(iter(lambda: text.readline(MOST_LINE_CHARACTERS), ""), 1):
                if len(line) >= MOST_LINE_CHARACTERS or number > MOST_IMAGES:
                    raise DataError(
                        f"{self}, line {number}: past the limit of {MOST_LINE_CHARACTERS:,} characters a line or "
                        f"{MOST_IMAGES:,} lines; save so much as .npz"
                    )
                if line.lstrip(BLANK):
                    yield number, line

    @property
    def most_bytes(self) -> float:
        """The length of its content, or if it is compressed, a bound that costs nothing to find."""
        size = self.archive.getinfo(self.member).file_size if self.archive else self.path.stat().st_size
        with self.open() as stream:
            ratios = {gzip.GzipFile: GZIP_BEST_RATIO, bz2.BZ2File: math.inf, lzma.LZMAFile: math.inf}
            return size * ratios.get(type(stream), 1)  # type: ignore[call-overload]

    @property
    def label_bytes(self) -> int:
        """Before each picture, if this is one of CIFAR's files, which only their length gives away; otherwise 0."""
        size, head = self.most_bytes, self.head()
        fitting = (n for n in (1, 2) if size % (CIFAR_PIXELS + n) == 0 and max(head[:: CIFAR_PIXELS + n]) < 100)
        return next(fitting, 0)

    @property
    def stamp(self) -> tuple[int, ...]:
        """Changes whenever the content does."""
        with blaming(self):
            status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    @cached_property
    def kind(self) -> str:
        """A key of SIGNATURES, "table" (of numbers), "text", "cifar" or "unknown"."""
        head = self.head()
        for kind, signature in SIGNATURES.items():
            if re.match(signature, head, re.DOTALL):
                return kind
        text = head.decode(json.detect_encoding(head), "replace")
        if len(re.findall(r"[^\t-\r -~]", text)) > len(text) / 20 and self.label_bytes:
            return "cifar"
        if any(row.search(text) for row in (ROW_OF_NUMBERS, SPACED_NUMBERS, ROW_OF_NAMES)):
            return "table"
        return "unknown" if re.search(r"[\0-\x08\x0e-\x19]", text) else "text"

    def refusal(self) -> DataError:
        """Why this file is not a data set."""
        if self.kind == "text":
            cure = f". {MEASUREMENTS}" * (self.relative.suffix.lower() in (".csv", ".tsv", ".data"))
            return DataError(f"{self} is text without rows of pixels, and no list of the pictures beside it{cure}")
        return (FormError if self.kind in (*FOREIGN, "pickle") else DataError)(
            f"{self} {USELESS.get(self.kind, USELESS['unknown'])}"
        )


def walk(folder: Path, depth: float = math.inf) -> list[File]:
    """Every file below a folder, in order, without hidden files and the litter of file managers."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        inside = sorted(name for name in folders if not LITTER.fullmatch(name))
        inside = inside if len(Path(parent).relative_to(folder).parts) < depth else []
        folders[:] = [name for name in inside if os.path.realpath(Path(parent, name)) not in seen]
        paths = [Path(parent, name) for name in sorted(names) if not LITTER.fullmatch(name)]
        files += [File(path, PurePosixPath(path.relative_to(folder).as_posix())) for path in paths if path.is_file()]
        if len(files) > MOST_IMAGES:
            raise DataError(f"{folder} holds more than the limit of {MOST_IMAGES:,} files; name a folder inside it")
    return files

"""A user's files, whether plain, gzipped or inside an archive, and what each holds, judged by its content."""

import contextlib
import gzip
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

from tensorlite.datasets import cache
from tensorlite.datasets.dataset import MOST_BYTES, MOST_IMAGES
from tensorlite.errors import DataError

GZIP = b"\x1f\x8b"
GZIP_BEST_RATIO = 1032
HEAD_BYTES = 16_384
DAMAGE = (EOFError, ValueError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError)
LITTER = re.compile(r"\..*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini", re.IGNORECASE)
SIGNATURES = {
    "idx": rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]",
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar|BZh\d1AY|\xfd7zXZ",
    "picture": rb"\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|P[1-6]\s",
    "empty": rb"\Z",
    "pointer": rb"version https://git-lfs",
    "page": rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head))",
    "pickle": rb"\x80[\x02-\x05]",
}
USELESS = {
    "empty": "is empty; download or save it again",
    "pointer": "is a Git LFS pointer, not the data; fetch the real file with `git lfs pull`",
    "page": "is a web page, not data, as a dead link often gives; download it again",
    "pickle": "is a pickle, which could run code and is never opened; save the arrays with numpy.savez",
    "unknown": "holds no images: it is not IDX, NumPy, CSV with rows of pixels, or an archive; is it damaged?",
}
ROW_OF_NUMBERS = re.compile(r'(?:[,;\t|][ "]{0,9}[-+.\d][-+.\deE]{0,30}(?:,\d{1,20})??[ "]{0,9}){4}')
ROW_OF_NAMES = re.compile(r"(?:[,;\t|][^,;\t|\r\n]{0,30}){200}")  # a header that fills the head by itself


@contextlib.contextmanager
def blaming(name: object) -> Iterator[None]:
    """Turn the ways in which reading a file can fail into our own error."""
    try:
        yield
    except DAMAGE as error:
        raise DataError(f"{name} is cut short or damaged ({error}); download or copy it again") from None
    except (OSError, RuntimeError) as error:  # zipfile raises the second for passwords and unknown compression
        raise DataError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


@dataclass(frozen=True)
class File:
    """`path` is on disk, and is the archive of a `member`. `relative` is its place below what the user named."""

    path: Path
    relative: PurePosixPath
    archive: zipfile.ZipFile | None = None
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.archive else str(self.path)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its content, unpacked if it is gzipped."""
        with blaming(self), self.archive.open(self.member) if self.archive else self.path.open("rb") as stored:
            stream: Any = stored
            if stream.peek(2).startswith(GZIP):
                stream = gzip.GzipFile(fileobj=stream)
            yield stream

    @property
    def most_bytes(self) -> int:
        """A bound on the length of its content that costs nothing to find."""
        size = self.archive.getinfo(self.member).file_size if self.archive else self.path.stat().st_size
        with self.open() as stream:
            return size * GZIP_BEST_RATIO if isinstance(stream, gzip.GzipFile) else size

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
        """A key of SIGNATURES, "table" or "unknown"."""
        head = self.head()
        for kind, signature in SIGNATURES.items():
            if re.match(signature, head, re.DOTALL):
                return kind
        text = head.decode(json.detect_encoding(head), "replace")
        return "table" if ROW_OF_NUMBERS.search(text) or ROW_OF_NAMES.search(text) else "unknown"

    def refusal(self) -> DataError:
        """Why this file is not a data set."""
        return DataError(f"{self} {USELESS.get(self.kind, USELESS['unknown'])}")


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


def _untar(file: File, folder: Path) -> None:
    size = 0
    with tarfile.open(file.path) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            if (size := size + member.size) > MOST_BYTES:
                raise DataError(f"{file} unpacks to more than the limit of {MOST_BYTES // 10**9} GB")
            try:
                tar.extract(member, folder, filter="data")
            except tarfile.FilterError:
                raise DataError(f"{file} would unpack {member.name} outside its own folder, and is refused") from None


def members(file: File, stack: contextlib.ExitStack) -> list[File]:
    """The files in an archive. A zip is read in place, until `stack` closes; a tar is unpacked into the cache."""
    with blaming(file):
        if file.kind == "tar":
            unpacked = walk(cache.unpack(file.path, file.stamp, lambda folder: _untar(file, folder)))
            return [File(each.path, file.relative / each.relative) for each in unpacked]
        archive = stack.enter_context(zipfile.ZipFile(file.path))
    if "xl/workbook.xml" in archive.namelist() or "content.xml" in archive.namelist():
        raise DataError(f"{file} is a spreadsheet; save its sheet as CSV")
    names = sorted(name for name in archive.namelist() if not name.endswith("/"))
    wanted = [name for name in names if not any(map(LITTER.fullmatch, PurePosixPath(name).parts))]
    return [File(file.path, file.relative / name.lstrip("/"), archive, name) for name in wanted]

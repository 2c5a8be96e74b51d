"""Files that hold other files. A zip is read in place; the rest are unpacked into the cache."""

import contextlib
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from tensorlite.datasets import cache
from tensorlite.datasets.dataset import MOST_BYTES
from tensorlite.datasets.files import LITTER, File, FormError, blaming, walk
from tensorlite.datasets.formats.matlab import unpack_matlab
from tensorlite.datasets.formats.parquet import unpack_parquet
from tensorlite.errors import DataError


def unpack_tar(file: File, folder: Path) -> None:
    size = 0
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            if (size := size + member.size) > MOST_BYTES:
                raise DataError(f"{file} unpacks to more than the limit of {MOST_BYTES // 10**9} GB")
            try:
                tar.extract(member, folder, filter="data")
            except tarfile.FilterError:
                raise DataError(f"{file} would unpack {member.name} outside its own folder, and is refused") from None


UNPACKERS = {"tar": unpack_tar, "matlab": unpack_matlab, "parquet": unpack_parquet}
ARCHIVES = ("zip", *UNPACKERS)
MOST_NESTING = 3


def members(file: File, stack: contextlib.ExitStack) -> list[File]:
    """The files in an archive. They can be read until `stack` closes."""
    if file.nesting >= MOST_NESTING:
        raise FormError(f"{file} is an archive within archives; unpack the outer ones")
    with blaming(file):
        if file.kind in UNPACKERS:
            place = Path(file.path, file.member if file.archive else "")
            folder = cache.unpack(place, file.stamp, lambda into: UNPACKERS[file.kind](file, into))
            return [
                File(each.path, file.relative / each.relative, None, str(each.relative), file) for each in walk(folder)
            ]
        stream = stack.enter_context(file.stored())
        try:  # macOS writes names in UTF-8 without saying so
            archive = stack.enter_context(zipfile.ZipFile(stream, metadata_encoding="utf-8"))
        except UnicodeDecodeError:
            archive = stack.enter_context(zipfile.ZipFile(stream))
    names = sorted(name for name in archive.namelist() if not name.endswith("/"))
    if "xl/workbook.xml" in names or "content.xml" in names:
        raise FormError(f"{file} is a spreadsheet; save its sheet as CSV")
    if any(name.endswith("/data.pkl") for name in names):
        raise FormError(f"{file} is a PyTorch file, a pickle, which is never opened; save its arrays with numpy.savez")
    wanted = [name for name in names if not any(map(LITTER.fullmatch, PurePosixPath(name).parts))]
    return [File(file.path, file.relative / name.lstrip("/"), archive, name, file) for name in wanted]

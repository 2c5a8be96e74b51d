"""Fetching a data set into the cache. Nothing else in tensorlite touches the network."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock

from tensorlite.datasets import cache, eviction
from tensorlite.datasets.classes import EMNIST
from tensorlite.datasets.dataset import CHUNK_BYTES, Notify
from tensorlite.errors import DataError, UsageError

DOWNLOADS = tuple(EMNIST)  # one archive holds them all
URL = "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip"
SHA256 = "fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"
SIZE_BYTES = 561_753_746
PATIENCE_SECONDS = 30
RETRIES, BACKOFF_SECONDS = 3, 1  # counted from the last try that got further; the pauses double
LONGEST_PAUSE_SECONDS = 120  # that a server may ask for with Retry-After
BUSY = (408, 429, 500, 502, 503, 504)  # the statuses that may pass


class _Passing(OSError):
    """A failure that another try may not meet."""

    response: Any = None  # which may ask for a pause


def fetch(name: str, notify: Notify | None = None, *, url: str | None = None, sha256: str | None = None) -> Path:
    """The archive that holds a data set, downloaded unless it is in the cache, and checked. `url` names a mirror."""
    if name.lower() not in (*DOWNLOADS, "emnist"):
        raise UsageError(f"there is no download called {name!r}; choose from {', '.join(DOWNLOADS)}")
    url, sha256 = url or os.environ.get("TENSORLITE_EMNIST_URL") or URL, (sha256 or SHA256).lower()
    folder = cache.folder() / "downloads"
    archive, partial, lock = folder / "gzip.zip", folder / ".gzip.part", folder / ".gzip.lock"
    try:
        if not _is_whole(archive, sha256):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(lock):
                try:
                    if not _is_whole(archive, sha256):  # another process may have held the lock
                        _download(url, partial, sha256, notify)
                        partial.replace(archive)
                finally:
                    eviction.remove(lock)
    except OSError as error:
        kept = f"The first {_size(partial):,} bytes are kept for the next try" if _size(partial) else "Nothing was kept"
        raise DataError(
            f"the download of {url} failed: {error}. {kept}. Try again, or fetch EMNIST's gzip.zip by hand "
            f"and either put it in {folder} or name it with --data"
        ) from None
    return archive


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0


def _is_whole(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _download(url: str, partial: Path, sha256: str, notify: Notify | None) -> None:
    """Complete `partial`. What an earlier run left in it may be of another file, so that earns a fresh start."""
    resumed = _size(partial)
    title = f"Downloading {url} into {partial.parent}{f', going on after {resumed:,} bytes' if resumed else ''}."
    with cache.progress_bar(title, SIZE_BYTES, notify) as show:
        _persist(url, partial, sha256, show)
    if not _is_whole(partial, sha256):
        partial.unlink(missing_ok=True)
        if not resumed:
            raise OSError("its checksum is wrong")
        _download(url, partial, sha256, notify)


def _persist(url: str, partial: Path, sha256: str, show: Callable[[int], None]) -> None:
    """Ask for the rest until there is none. A server may send less than was asked for, and need not say so."""
    from urllib3 import Retry

    furthest = _size(partial)
    retry = fresh = Retry(RETRIES, backoff_factor=BACKOFF_SECONDS)
    while True:
        try:
            total = _append_rest(url, partial, show)
            if _is_whole(partial, sha256) if total is None else _size(partial) >= total:
                return
            if _size(partial) <= furthest:
                raise _Passing("it was cut off")
            furthest, retry = _size(partial), fresh
        except _Passing as failure:
            if _size(partial) > furthest:
                furthest, retry = _size(partial), fresh
            if not retry.total:
                raise
            (retry := retry.increment()).sleep(failure.response)


def _append_rest(url: str, partial: Path, show: Callable[[int], None]) -> int | None:
    """One request. Returns the size of the whole file, if the answer tells it."""
    import requests  # late: it is slow to import
    import urllib3

    done = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=PATIENCE_SECONDS) as response:
            if done and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # there is no more
                return done
            if not response.ok:
                raise _refusal(response)
            start, total = _place(response, partial)
            # Unlike iter_content, read1 loses nothing that came before a cut.
            piece = response.raw.read1(CHUNK_BYTES, decode_content=True)
            if not start and piece.lstrip().startswith(b"<"):
                raise OSError("the server answered with a web page")
            with partial.open("r+b" if start else "wb") as file:
                file.seek(start)
                while piece:
                    file.write(piece)
                    show(file.tell())
                    piece = response.raw.read1(CHUNK_BYTES, decode_content=True)
            framed = response.status_code == HTTPStatus.OK and "Content-Length" in response.headers  # so a cut raises
            return _size(partial) if framed else total
    except requests.exceptions.SSLError as error:
        raise OSError(f"no secure connection could be made ({error})") from None
    except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.ReadTimeoutError):
        raise _Passing("the server could not be reached, or stopped answering") from None
    except urllib3.exceptions.HTTPError:
        raise _Passing("it was cut off") from None


def _place(response: Any, partial: Path) -> tuple[int, int | None]:
    """Where in the file a body starts, and the file's size if Content-Range gives it. Only a 206 is a part."""
    if response.status_code != HTTPStatus.PARTIAL_CONTENT:
        return 0, None
    found = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", "").strip().lower())
    encoded = response.headers.get("Content-Encoding", "identity") != "identity"  # then the range counts other bytes
    if not found or encoded or int(found[1]) > _size(partial):
        partial.unlink(missing_ok=True)  # so that the next try asks for no range
        raise _Passing("the server sent a part that does not join what had arrived")
    return int(found[1]), int(found[2]) if found[2] else None


def _refusal(response: Any) -> OSError:
    import urllib3

    said = f"the server answered {response.status_code} {response.reason}"
    if response.status_code not in BUSY:
        return OSError(said)
    failure = _Passing(said)
    with contextlib.suppress(urllib3.exceptions.InvalidHeader):
        if (urllib3.Retry().get_retry_after(response.raw) or 0) > LONGEST_PAUSE_SECONDS:
            return OSError(
                f"{said}, and asks to be left alone for now (Retry-After: {response.headers['Retry-After']})"
            )
        failure.response = response.raw
    return failure

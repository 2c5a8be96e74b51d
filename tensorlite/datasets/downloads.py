"""Fetching a data set into the cache. Nothing else in tensorlite touches the network."""

import os
from pathlib import Path
from typing import Any

from tensorlite.datasets import cache
from tensorlite.datasets.classes import EMNIST
from tensorlite.datasets.dataset import CHUNK_BYTES, Notify
from tensorlite.errors import DataError, UsageError

DOWNLOADS = tuple(EMNIST)  # one archive holds them all
URL = "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip"
SHA256 = "fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"
SIZE_BYTES = 561_753_746
PATIENCE_SECONDS = 30
CAUSES = {  # plain words for the errors of pooch and of requests, by a sign in their text
    "SHA256": "its checksum is wrong",
    "ChunkedEncodingError": "it was cut off",
    "ConnectionError": "the server could not be reached, or stopped answering",
}


def fetch(name: str, notify: Notify | None = None, *, url: str | None = None, sha256: str | None = None) -> Path:
    """The archive that holds a data set, downloaded unless it is in the cache, and checked. `url` names a mirror."""
    import pooch  # late: it brings in a whole HTTP library

    if name.lower() not in (*DOWNLOADS, "emnist"):
        raise UsageError(f"there is no download called {name!r}; choose from {', '.join(DOWNLOADS)}")
    url = url or os.environ.get("TENSORLITE_EMNIST_URL") or URL
    folder = cache.folder() / "downloads"

    def download(url: str, partial: str, _: Any) -> None:
        with cache.progress_bar(f"Downloading {url} into {folder}.", SIZE_BYTES, notify) as show:
            pooch.HTTPDownloader(_Meter(show), CHUNK_BYTES, timeout=PATIENCE_SECONDS)(url, partial, None)
        with open(partial, "rb") as stream:
            if stream.read(1024).lstrip().startswith(b"<"):
                raise OSError("the server answered with a web page")

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256 or SHA256}", "gzip.zip", folder, downloader=download))
    except (OSError, ValueError) as error:
        cause = next((plain for sign, plain in CAUSES.items() if sign in f"{type(error).__name__} {error}"), error)
        raise DataError(
            f"the download of {url} failed: {cause}. Nothing was kept. Try again, or fetch EMNIST's gzip.zip by hand "
            f"and either put it in {folder} or name it with --data"
        ) from None


class _Meter:
    """Our progress bar behind the methods that pooch calls."""

    def __init__(self, show: Any) -> None:
        self.show, self.done = show, 0

    def update(self, count: int) -> None:
        self.done += count
        self.show(self.done)

    def reset(self) -> None:
        self.done = 0

    close = reset

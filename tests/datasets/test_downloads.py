import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pytest

from tensorlite import datasets
from tensorlite.datasets import cache, downloads
from tensorlite.errors import DataError, UsageError
from tests.datasets import forms

TRAIN, TEST = forms.sample(52, side=8), forms.sample(26, side=8)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server in the archive's place. Its `answer` is (status, body, bytes promised)."""
    forms.write_emnist(tmp_path / "packed" / "gzip", TRAIN, TEST)
    archive = Path(shutil.make_archive(tmp_path / "gzip", "zip", tmp_path / "packed")).read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, promised = server.answer
            server.requests += 1
            self.send_response(status)
            self.send_header("Content-Length", str(promised))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archive, server.answer, server.requests = archive, (200, archive, len(archive)), 0
        monkeypatch.setenv("TENSORLITE_EMNIST_URL", f"http://127.0.0.1:{server.server_port}/gzip.zip")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "SHA256", hashlib.sha256(archive).hexdigest())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_download_happens_once_and_only_when_asked_for(server):
    with pytest.raises(DataError, match="tensorlite data download emnist-letters"):
        datasets.load("emnist-letters")
    assert server.requests == 0
    assert forms.holds(datasets.load(download=True).train, *TRAIN)
    assert forms.holds(datasets.load().train, *TRAIN)
    assert downloads.fetch("emnist-digits").read_bytes() == server.archive and server.requests == 1


@pytest.mark.parametrize("failure", ["cut off", "web page", "checksum", "404"])
def test_a_failed_download_leaves_nothing_and_explains_the_manual_route(server, failure):
    server.answer = {
        "cut off": (200, server.archive[:500], len(server.archive)),
        "web page": (200, b"\n<html>Moved</html>", 19),
        "checksum": (200, server.archive[::-1], len(server.archive)),
        "404": (404, b"", 0),
    }[failure]
    with pytest.raises(DataError, match=f"{failure}.* by hand"):
        datasets.load(download=True)
    assert not [path for path in cache.folder().rglob("*") if path.is_file()]


def test_an_unknown_download_lists_the_known_ones():
    with pytest.raises(UsageError, match="emnist-balanced"):
        downloads.fetch("imagenet")

import email.utils
import gzip
import hashlib
import http.server
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tensorlite import datasets
from tensorlite.datasets import cache, downloads
from tensorlite.errors import DataError, UsageError
from tests.datasets import forms

TRAIN, TEST = forms.sample(52, side=8), forms.sample(26, side=8)


def part(archive, start, stop, total=None):
    return 206, archive[start:stop], {"Content-Range": f"bytes {start}-{stop - 1}/{total or len(archive)}"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server in the archive's place, which notes where each request starts in `starts`.

    It first uses up `faults`: a status, a body and perhaps headers to answer with, or the number of bytes after which
    to hang up. A header of None is left out. The client's pauses are noted in `pauses`, and take no time.
    """
    forms.write_emnist(tmp_path / "packed" / "gzip", TRAIN, TEST)
    archive = Path(shutil.make_archive(tmp_path / "gzip", "zip", tmp_path / "packed")).read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            start = start if server.knows_ranges else 0
            status, body = 416 if start >= len(archive) else 206 if start else 200, archive[start:]
            fault = server.faults.pop(0) if server.faults else None
            headers = part(archive, start, len(archive))[2] if status == 206 else {}
            if isinstance(fault, tuple):
                (status, body, headers, *_), fault = (*fault, {}), None
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body[:fault])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archive, server.faults, server.starts, server.knows_ranges = archive, [], [], True
        server.pauses = []
        monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=server.pauses.append, time=time.time))
        monkeypatch.setenv("TENSORLITE_EMNIST_URL", f"http://127.0.0.1:{server.server_port}/gzip.zip")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "SHA256", hashlib.sha256(archive).hexdigest())
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_download_happens_once_and_only_when_asked_for(server):
    with pytest.raises(DataError, match="tensorlite data download emnist-letters"):
        datasets.load("emnist-letters")
    assert not server.starts
    assert forms.holds(datasets.load(download=True).train, *TRAIN)
    assert forms.holds(datasets.load().train, *TRAIN)
    assert downloads.fetch("emnist-digits").read_bytes() == server.archive and server.starts == [0]


def cached_files():
    return [path.name for path in cache.folder().rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("failure", ["web page", "checksum", "404"])
def test_a_hopeless_download_is_tried_once_leaves_nothing_and_explains_the_manual_route(server, failure):
    answers = {"web page": (200, b"\n<html>Moved</html>"), "checksum": (200, server.archive[::-1]), "404": (404, b"")}
    server.faults = [answers[failure]]
    with pytest.raises(DataError, match=f"{failure}.*Nothing was kept.* by hand"):
        datasets.load(download=True)
    assert not cached_files() and server.starts == [0]


def test_a_download_goes_on_from_each_cut_for_as_long_as_it_gets_further(server):
    server.faults = [100, 0, (503, b"busy"), *[100] * 5]
    assert downloads.fetch("emnist").read_bytes() == server.archive
    assert server.starts == [0, 100, 100, 100, 200, 300, 400, 500, 600]
    assert cached_files() == ["gzip.zip"]


def test_a_download_that_gave_up_is_resumed_by_the_next(server):
    server.faults = [500, 0, 0, 0]
    with pytest.raises(DataError, match=r"cut off.*500 bytes are kept.* by hand"):
        datasets.load(download=True)
    with pytest.raises(DataError, match="tensorlite data download emnist-letters"):
        datasets.load("emnist-letters")
    assert forms.holds(datasets.load(download=True).train, *TRAIN)
    assert server.starts == [0, 500, 500, 500, 500]


def test_a_server_without_ranges_starts_the_file_again_but_not_for_ever(server):
    server.knows_ranges, server.faults = False, [300, 200] * 3
    with pytest.raises(DataError, match="cut off"):
        downloads.fetch("emnist")
    assert len(server.starts) == 4
    assert downloads.fetch("emnist").read_bytes() == server.archive


@pytest.mark.parametrize("left", ["another file", "too long", "all of it"])
def test_whatever_an_earlier_download_left_the_archive_comes_out_right(server, left):
    content = {"another file": b"x" * 50, "too long": server.archive * 2, "all of it": server.archive}[left]
    (folder := cache.folder() / "downloads").mkdir(parents=True)
    (folder / ".gzip.part").write_bytes(content)
    assert downloads.fetch("emnist").read_bytes() == server.archive
    assert server.starts == [len(content), *[0] * (left != "all of it")]


@pytest.mark.parametrize("total", [None, "*"])
def test_a_part_goes_where_its_content_range_says_and_the_rest_is_asked_for(server, total):
    server.faults = [300, part(server.archive, 256, 400, total), part(server.archive, 400, 500, total)]
    assert downloads.fetch("emnist").read_bytes() == server.archive
    assert server.starts == [0, 300, 400, 500] and not server.pauses


@pytest.mark.parametrize("how", ["beyond the end", "no Content-Range", "compressed"])
def test_a_part_that_cannot_be_joined_on_starts_the_file_again(server, how):
    status, body, headers = part(server.archive, 400 if how == "beyond the end" else 300, 500)
    headers = {"no Content-Range": {}, "compressed": headers | {"Content-Encoding": "gzip"}}.get(how, headers)
    server.faults = [300, (status, body, headers)]
    assert downloads.fetch("emnist").read_bytes() == server.archive
    assert server.starts == [0, 300, 0]


def test_a_server_that_repeats_one_part_is_given_up(server):
    server.faults = [300, *[part(server.archive, 0, 300)] * 9]
    with pytest.raises(DataError, match=r"cut off.*300 bytes are kept"):
        downloads.fetch("emnist")
    assert len(server.starts) == 4


def test_an_answer_of_no_stated_length_is_continued_only_if_it_was_cut(server):
    server.faults = [(200, body, {"Content-Length": None}) for body in (server.archive[:300], server.archive)]
    assert downloads.fetch("emnist").read_bytes() == server.archive
    assert server.starts == [0, 300]


def test_an_archive_that_is_compressed_on_its_way_is_unpacked(server):
    server.faults = [(200, gzip.compress(server.archive), {"Content-Encoding": "gzip"})]
    assert downloads.fetch("emnist").read_bytes() == server.archive and server.starts == [0]


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(server):
    asked = ["20", email.utils.formatdate(time.time() + 50, usegmt=True), "soon"]
    server.faults = [(status, b"", {"Retry-After": text}) for status, text in zip((429, 503, 503), asked, strict=True)]
    assert downloads.fetch("emnist").read_bytes() == server.archive
    assert server.pauses == [20, pytest.approx(45, abs=5), 4]


def test_a_server_that_asks_for_a_long_pause_is_not_waited_for(server):
    server.faults = [(503, b"", {"Retry-After": "3600"})]
    with pytest.raises(DataError, match=r"503.*Retry-After: 3600"):
        downloads.fetch("emnist")
    assert server.starts == [0] and not server.pauses


def test_an_unknown_download_lists_the_known_ones():
    with pytest.raises(UsageError, match="emnist-balanced"):
        downloads.fetch("imagenet")

import gc
import importlib.util
import os
import signal
import sys
import sysconfig
from pathlib import Path

import pytest


def pytest_configure():
    tag, _, origin = os.environ.get("TENSORLITE_TEST_TORCH", "").partition(" ")
    if tag == sys.implementation.cache_tag and not importlib.util.find_spec("torch"):
        sys.path.append(str(Path(origin).parents[1]))


def pytest_terminal_summary(terminalreporter):
    if not importlib.util.find_spec("torch"):
        terminalreporter.write_line(
            "The comparisons with PyTorch were skipped. To get them: bin/python -m pip install torch", yellow=True
        )


def pytest_collection_finish():
    """Planning makes many small objects, and the collector would walk all that is imported again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def no_data_of_the_users(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORLITE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TENSORLITE_DATA", raising=False)
        for name in ("COLUMNS", "TENSORLITE_COMMAND"):
            patch.delenv(name, raising=False)
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # so printed commands are short
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_as_on_a_terminal():
    """A shell starts background jobs with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_file():
    """Finds a real file that is not part of the project, under $TENSORLITE_TEST_FILES, or skips the test."""

    def find(name):
        root = os.environ.get("TENSORLITE_TEST_FILES")
        if not root or not Path(root, name).exists():
            pytest.skip(f"set TENSORLITE_TEST_FILES to a folder that holds {name}")
        return Path(root, name).resolve()

    return find


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is the oracle of this test")

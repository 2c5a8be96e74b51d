import os
import shutil
import time

import pytest

from tensorlite import datasets
from tensorlite.datasets import cache, eviction
from tests.datasets import forms

TRAIN, TEST = forms.sample(52, side=6), forms.sample(26, side=6, seed=1)


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SMALL_BYTES", 0)
    forms.write_emnist(tmp_path / "set", TRAIN, TEST, packed=False)
    datasets.load(tmp_path / "set")
    return sorted((cache.folder() / "converted").iterdir())


def age(path, days):
    os.utime(path, (time.time() - days * 86_400,) * 2)


def test_what_a_killed_conversion_left_goes_and_a_live_ones_stays(entries, tmp_path):
    for dead in ("converted/.partial-a", "unpacked/slot/.partial-b"):
        (cache.folder() / dead).mkdir(parents=True)
        (cache.folder() / dead / "entry").write_bytes(b"half")
    (cache.folder() / "converted/.partial-a.lock").touch()
    with eviction.scratch_folder(entries[0].parent) as live:
        datasets.load(tmp_path / "set")
        assert sorted(cache.folder().rglob(".partial-*")) == [live, live.with_suffix(".lock")]
    assert not list(cache.folder().rglob(".partial-*"))


def test_one_changed_byte_in_an_entry_is_noticed(entries, tmp_path):
    for entry in entries:
        entry.write_bytes(b"\x07" + entry.read_bytes()[1:])
    assert forms.holds(datasets.load(tmp_path / "set").train, *TRAIN)


def test_an_unpacked_archive_that_lost_a_file_is_unpacked_again(entries, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "tar", tmp_path / "set")
    datasets.load(archive)
    next(cache.folder().glob("unpacked/*/*/*test-images*")).unlink()
    assert forms.holds(datasets.load(archive).test, *TEST)


@pytest.mark.parametrize(("days", "room", "kept"), [(31, 10**9, False), (29, 10**9, True), (2, 0, False), (0, 0, True)])
def test_entries_go_when_long_unused_or_past_the_room(entries, tmp_path, monkeypatch, days, room, kept):
    monkeypatch.setattr(eviction, "KEPT_BYTES", room)
    for entry in entries:
        age(entry, days)
    forms.write_emnist(tmp_path / "other", TRAIN, TEST)
    datasets.load(tmp_path / "other")
    assert [entry.exists() for entry in entries] == [kept, kept]


def test_using_an_entry_keeps_it(entries, tmp_path):
    age(entries[0], 40)
    datasets.load(tmp_path / "set")
    eviction.prune(cache.folder())
    assert entries[0].exists()


def test_an_entry_that_windows_will_not_replace_serves_this_run_alone(entries, tmp_path, monkeypatch):
    def refuse(path, target):
        raise PermissionError(13, "Access is denied")

    changed = forms.sample(78, side=6, seed=2)
    forms.write_emnist(tmp_path / "set", changed, TEST, packed=False)
    monkeypatch.setattr(type(tmp_path), "replace", refuse)
    assert forms.holds(datasets.load(tmp_path / "set").train, *changed)
    assert sorted((cache.folder() / "converted").iterdir()) == entries

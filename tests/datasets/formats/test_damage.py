import gzip
import io
import pickle
import shutil
import struct
import tarfile
import tracemalloc

import numpy as np
import pytest

from tensorlite import datasets
from tensorlite.datasets import cache
from tensorlite.errors import DataError
from tests.datasets import forms

TRAIN, TEST = forms.sample(52, side=6), forms.sample(26, side=6, seed=1)
IMAGES, LABELS = forms.idx(TRAIN[0]), forms.idx(TRAIN[1] + 1)
HUGE = struct.pack(">4I", 2051, 2**31, 28, 28)

DAMAGE = {  # which file, its content, and the cause that is reported
    "cut gzip": (0, gzip.compress(IMAGES)[:-40], "cut short"),
    "cut in the checksum": (1, gzip.compress(LABELS)[:-3], "cut short"),
    "cut": (0, IMAGES[:-1], "promises 52 rows"),
    "cut, then packed": (0, gzip.compress(IMAGES[:-100]), "promises 52 rows"),
    "cut in the header": (0, IMAGES[:9], "header"),
    "too long": (0, IMAGES + b"\0", "more than the 52 rows"),
    "labels for images": (0, LABELS, "swapped"),
    "images for labels": (1, IMAGES, "swapped"),
    "other counts": (1, forms.idx(TEST[1] + 1), "52 images but .* 26 labels"),
    "label too high": (1, LABELS[:-1] + b"\x1b", "label 27 of image 52 is out of range"),
    "label too low": (1, LABELS[:-1] + b"\0", "label 0 of image 52 is out of range"),
    "huge promise": (0, gzip.compress(HUGE), "promises 2,147,483,648 rows"),
    "pointer": (0, b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 3\n", "Git LFS pointer"),
    "web page": (2, b"<!DOCTYPE html><html>Not found</html>", "web page"),
    "pickle": (3, pickle.dumps([1, 2]), "pickle"),
    "empty": (3, b"", "empty"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused_naming_the_file_and_the_cause_without_allocating(damage, tmp_path):
    which, content, cause = DAMAGE[damage]
    path = forms.write_emnist(tmp_path, TRAIN, TEST)[which]
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=cause) as refusal:
            datasets.load(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert path.name in str(refusal.value)


def test_a_missing_partner_is_named(tmp_path):
    forms.write_emnist(tmp_path, TRAIN, TEST)[3].unlink()
    with pytest.raises(DataError, match=r"test-images.* no file of labels"):
        datasets.load(tmp_path)


def test_a_stray_label_is_not_made_a_class(tmp_path):
    images, labels = forms.sample(100, 10, side=4)
    labels[40] = 25
    forms.write_idx(tmp_path, "train", images, labels)
    with pytest.raises(DataError, match="label 25 of image 41"):
        datasets.load(tmp_path)


def test_sizes_past_the_limits_are_refused(tmp_path):
    forms.write_idx(tmp_path / "wide", "train", np.zeros((2, 2, 1025)), [0, 1])
    (tmp_path / "long.csv").write_text("0," * 1_000_001)
    for source in ("wide", "long.csv"):
        with pytest.raises(DataError, match="limit"):
            datasets.load(tmp_path / source)


def test_objects_are_not_unpickled(tmp_path):
    np.savez(tmp_path / "set.npz", x_train=TRAIN[0], y_train=TRAIN[1].astype(object))
    with pytest.raises(DataError, match="never unpickled"):
        datasets.load(tmp_path / "set.npz")


def test_nothing_is_unpacked_outside_the_cache(tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../" * 20 + "/".join([*tmp_path.parts[1:], "escaped"])), io.BytesIO())
    with pytest.raises(DataError, match="outside"):
        datasets.load(tmp_path / "set.tar")
    assert [path.name for path in tmp_path.iterdir()] == ["set.tar"]


def originals(form, folder):
    """The source to load, and the files to mangle."""
    if form in ("idx", "gzip"):
        return folder, forms.write_emnist(folder, TRAIN, TEST, packed=form == "gzip")
    path = folder / f"set.{form}"
    if form == "csv":
        path.write_text(forms.csv_text([["label", *(f"p{n}" for n in range(36))], *forms.rows_of(*TEST)[:6]]))
    elif form == "npz":
        np.savez(path, x_train=TEST[0][:3] / 255, y_train=TEST[1][:3])
    elif form == "npy":
        np.save(folder / "x.npy", TEST[0] / 255)
        np.save(folder / "y.npy", TEST[1])
        return folder, [folder / "x.npy", folder / "y.npy"]
    else:
        forms.write_emnist(folder / "files", TRAIN, TEST)
        shutil.make_archive(folder / "set", form, folder / "files")
    return path, [path]


@pytest.mark.parametrize("form", ["idx", "gzip", "csv", "npz", "npy", "zip"])
def test_a_mangled_file_gives_a_result_or_our_own_error(form, tmp_path):
    rng, (source, paths), refusals = np.random.default_rng(0), originals(form, tmp_path), 0
    for _ in range(150):
        path = paths[rng.integers(len(paths))]
        whole = path.read_bytes()
        at = rng.integers(min(len(whole), rng.choice([20, 130, len(whole)])))
        noise = rng.choice([*b'\0\xff\n,;"-.9', *rng.bytes(9)], rng.integers(4)).astype(np.uint8).tobytes()
        path.write_bytes(whole[:at] + noise + whole[at + rng.choice([len(noise), len(noise), 0, 50, len(whole)]) :])
        try:
            dataset = datasets.load(source)
            assert dataset.train.images.dtype == np.uint8 and dataset.train.labels.max() < len(dataset.classes)
        except DataError:
            refusals += 1
        path.write_bytes(whole)
    assert refusals > 30


@pytest.fixture
def always_cached(monkeypatch):
    monkeypatch.setattr(cache, "SMALL_BYTES", 0)


def test_the_cache_is_mapped_used_again_and_notices_changes(tmp_path, always_cached):
    forms.write_emnist(tmp_path, TRAIN, TEST, packed=False)
    notices = []
    first, second = (datasets.load(tmp_path, notify=notices.append) for _ in range(2))
    assert len(notices) == 2 and isinstance(second.train.images.base, np.memmap)
    assert forms.holds(second.train, *TRAIN) and first.assumptions == second.assumptions
    forms.write_emnist(tmp_path, (255 - TRAIN[0], TRAIN[1]), TEST, packed=False)
    assert forms.holds(datasets.load(tmp_path).train, 255 - TRAIN[0], TRAIN[1])
    assert len(list((cache.folder() / "converted").iterdir())) == 2


def test_the_cache_changes_nothing_in_the_data(tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text(forms.csv_text(forms.rows_of(*TRAIN)))
    direct = datasets.load(tmp_path / "rows.csv", image_size=9)
    monkeypatch.setattr(cache, "SMALL_BYTES", 0)
    assert datasets.load(tmp_path / "rows.csv", image_size=9).summary() == direct.summary()


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_damaged_cache_is_made_again(tmp_path, always_cached, kept):
    forms.write_emnist(tmp_path, TRAIN, TEST)
    datasets.load(tmp_path)
    for entry in (cache.folder() / "converted").iterdir():
        entry.write_bytes(entry.read_bytes()[: int(kept * entry.stat().st_size)])
    assert forms.holds(datasets.load(tmp_path).train, *TRAIN)


def test_data_loads_where_no_cache_can_be_written(tmp_path, always_cached, monkeypatch):
    monkeypatch.setenv("TENSORLITE_CACHE", str(forms.write_emnist(tmp_path, TRAIN, TEST)[0]))
    assert forms.holds(datasets.load(tmp_path).train, *TRAIN)

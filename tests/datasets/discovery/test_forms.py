import gzip
import shutil
import string

import numpy as np
import pytest
from PIL import Image

from tensorlite import datasets
from tensorlite.errors import DataError
from tests.datasets import forms

TRAIN, TEST = forms.sample(52, side=8), forms.sample(26, side=8, seed=1)
LETTERS = tuple(string.ascii_lowercase)


def said(dataset):
    return " ".join(dataset.assumptions)


def emnist_folder(folder):
    forms.write_emnist(folder, TRAIN, TEST)
    (folder / "emnist-letters-mapping.txt").write_text("".join(f"{n + 1} {65 + n} {97 + n}\r\n" for n in range(26)))
    return folder


def archive(kind, name):
    def write(folder):
        emnist_folder(folder / "packed" / "gzip")
        return shutil.move(shutil.make_archive(folder / "made", kind, folder / "packed"), folder / name)

    return write


def torchvision(folder):
    forms.write_emnist(folder / "EMNIST" / "raw", TRAIN, TEST, packed=False)
    forms.write_emnist(folder / "EMNIST" / "raw", forms.sample(47, 47), forms.sample(47, 47), "balanced", False)
    return folder


def mnist_spelling(folder):
    for stem, (images, labels) in (("train", TRAIN), ("t10k", TEST)):
        (folder / f"{stem}-images.idx3-ubyte.gz").write_bytes(forms.idx(images))  # unpacked by a browser
        (folder / f"{stem}-labels.idx1-ubyte").write_bytes(gzip.compress(forms.idx(labels)))
    return folder


def kaggle_csv(folder):
    for part, (images, labels) in (("train", TRAIN), ("test", TEST)):
        (folder / f"emnist-letters-{part}.csv").write_text(
            forms.csv_text(forms.rows_of(images.swapaxes(1, 2), labels + 1))
        )
    return folder


def keras(change=lambda images: images, relabel=lambda labels: labels):
    def write(folder):
        (x_train, y_train), (x_test, y_test) = ((change(x), relabel(y)) for x, y in (TRAIN, TEST))
        np.savez_compressed(folder / "set.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
        return folder / "set.npz"

    return write


FORMS = {
    "gzip folder": emnist_folder,
    "one of its files": lambda folder: emnist_folder(folder) / "emnist-letters-test-labels-idx1-ubyte.gz",
    "zip": archive("zip", "gzip.zip"),
    "zip without a suffix": archive("zip", "download"),
    "tar": archive("gztar", "emnist.tar.gz"),
    "torchvision": torchvision,
    "mnist spelling": mnist_spelling,
    "kaggle folder": kaggle_csv,
    "kaggle file": lambda folder: kaggle_csv(folder) / "emnist-letters-train.csv",
    "npz": keras(),
    "npz from 0 to 1, channels last": keras(lambda images: images[..., None] / 255),
    "npz flat, one-hot": keras(lambda images: images.reshape(len(images), -1), lambda labels: np.eye(26)[labels]),
    "npz in Fortran order, named": keras(
        np.asfortranarray, lambda labels: np.array(list(string.ascii_uppercase))[labels]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(form, tmp_path):
    dataset = datasets.load(FORMS[form](tmp_path))
    assert forms.holds(dataset.train, *TRAIN) and forms.holds(dataset.test, *TEST)
    own = (
        string.ascii_uppercase
        if "named" in form
        else tuple(map(str, range(26)))
        if form[:3] in ("npz", "mni")
        else LETTERS
    )
    assert dataset.classes == tuple(own)
    assert dataset.fingerprint == datasets.load(emnist_folder(tmp_path / "reference")).fingerprint


def test_a_folder_of_several_splits_defaults_to_letters_and_offers_the_others(tmp_path, monkeypatch):
    assert "using emnist-letters" in said(datasets.load(torchvision(tmp_path)))
    balanced = datasets.load(f"{tmp_path}:balanced")
    assert "".join(balanced.classes[8:12] + balanced.classes[-2:]) == "89ABrt"
    assert datasets.load(balanced.source).fingerprint == balanced.fingerprint
    monkeypatch.setenv("TENSORLITE_DATA", str(tmp_path))
    assert datasets.load("emnist-balanced").fingerprint == balanced.fingerprint


def test_class_names_come_from_the_mapping(tmp_path):
    forms.write_emnist(tmp_path, forms.sample(6, 3), forms.sample(3, 3), "digits")
    (tmp_path / "emnist-digits-mapping.txt").write_text("0 88\r\n1 89\r\n2 90\r\n")
    assert datasets.load(tmp_path).classes == ("X", "Y", "Z")


def test_two_unrelated_data_sets_are_not_guessed_between(tmp_path):
    forms.write_idx(tmp_path / "cats", "train", *TRAIN)
    forms.write_idx(tmp_path / "dogs", "train", *TRAIN)
    with pytest.raises(DataError, match="cats, dogs"):
        datasets.load(tmp_path)


def test_flags_override_orientation_and_label_base(tmp_path):
    stored = datasets.load(emnist_folder(tmp_path / "emnist"), transpose=False)
    assert forms.holds(stored.train, TRAIN[0].swapaxes(1, 2), TRAIN[1])
    images, labels = forms.sample(50, 25, side=8)
    for part in ("train", "test"):
        forms.write_idx(tmp_path / "mine", part, images, labels + 1)
    assert [datasets.load(tmp_path / "mine", label_base=base).classes[0] for base in (None, 1)] == ["1", "0"]
    assert forms.holds(datasets.load(tmp_path / "mine", classes=LETTERS).train, images, labels + 1)


def test_without_a_test_split_a_seeded_one_is_made(tmp_path):
    images, labels = forms.sample(140, 10, side=8)
    forms.write_idx(tmp_path, "digits", images, np.sort(labels))
    dataset = datasets.load(tmp_path, seed=3)
    assert 10 < len(dataset.test) < 30 and "no test split" in said(dataset)
    assert sorted(map(bytes, [*dataset.train.images, *dataset.test.images])) == sorted(map(bytes, images))
    assert datasets.load(tmp_path, seed=3).fingerprint == dataset.fingerprint != datasets.load(tmp_path).fingerprint


def test_a_lone_test_file_is_evaluated_whole(tmp_path):
    forms.write_idx(tmp_path, "t10k", *TEST)
    assert forms.holds(datasets.load(tmp_path, training=False).test, *TEST)


def test_a_split_that_lacks_classes_is_warned_of(tmp_path):
    forms.write_emnist(tmp_path, TRAIN, forms.sample(19, 19, side=8))
    assert "test split lacks 7 of the classes: t, u, v, w, x, y, z" in said(datasets.load(tmp_path))


def test_classes_are_matched_by_name_or_refused(tmp_path):
    dataset = datasets.load(emnist_folder(tmp_path))
    assert np.array_equal(datasets.match_classes(dataset, LETTERS[::-1]).test.labels, 25 - TEST[1])
    with pytest.raises(DataError, match="classes do not match"):
        datasets.match_classes(dataset, list(string.digits))


def test_picture_folders_give_the_same_data_despite_litter(tmp_path):
    for part, (images, labels) in (("train", TRAIN), ("test", TEST)):
        forms.write_pictures(tmp_path / "set" / part, images, [LETTERS[label].upper() for label in labels])
    for litter in (".DS_Store", "train/A/Thumbs.db", "train/A/._0.png", "README.txt"):
        (tmp_path / "set" / litter).write_bytes(b"\0litter")
    for source in (tmp_path / "set", shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")):
        dataset = datasets.load(source)
        assert forms.holds(dataset.train, *TRAIN) and forms.holds(dataset.test, *TEST)


def test_scans_of_mixed_sizes_are_resized_and_inverted_and_colour_is_kept(tmp_path):
    scans = [np.pad(np.zeros((20, 20 + n), np.uint8), 20, constant_values=255) for n in range(8)]
    forms.write_pictures(tmp_path / "scans", scans, ["cat", "dog"] * 4, "jpg")
    dataset = datasets.load(tmp_path / "scans")
    assert dataset.image_shape == (1, 28, 28) and dataset.classes == ("cat", "dog")
    assert dataset.train.images[0, 0, 14, 14] > 240 and dataset.train.images[0, 0, 2, 2] < 15
    assert "inverted" in said(dataset) and "resized" in said(dataset)
    forms.write_pictures(tmp_path / "colour", [np.array(Image.new("RGB", (9, 7), "red"))] * 4, ["cat", "dog"] * 2)
    colour = datasets.load(tmp_path / "colour")
    assert colour.image_shape == (3, 7, 9) and colour.train.images[0, :, 0, 0].tolist() == [255, 0, 0]


def test_images_are_resized_with_their_aspect_kept(tmp_path):
    assert datasets.load(emnist_folder(tmp_path), image_size=12).train.images.shape == (52, 1, 12, 12)
    resized = datasets.resize(np.full((1, 3, 4, 8), 200, np.uint8), (1, 4, 4))
    assert resized[0, 0].tolist() == [[0] * 4, [200] * 4, [200] * 4, [0] * 4]


@pytest.mark.parametrize("place", ["gzip", "data/EMNIST/raw", "emnist"])
def test_emnist_is_found_in_the_usual_places(place, private_places):
    emnist_folder(private_places / place)
    assert forms.holds(datasets.load().train, *TRAIN)


def test_data_that_was_named_or_is_damaged_never_falls_back(private_places):
    for source in ("no/such/folder", "emnist-letters", private_places):
        with pytest.raises(DataError):
            datasets.load(source)
    forms.write_emnist(private_places / "gzip", TRAIN, TEST)[0].write_bytes(b"")
    with pytest.raises(DataError, match="is empty"):
        datasets.load()


def test_the_real_emnist_letters(real_file):
    dataset = datasets.load(real_file("data/emnist"))
    assert (len(dataset.train), len(dataset.test), dataset.classes) == (124_800, 20_800, LETTERS)
    assert datasets.hold_out(dataset.train.labels, 20_800, 0)[1][0] == 104_000
    ink = dataset.test.images[dataset.test.labels == LETTERS.index("i"), 0].mean(axis=0)
    assert ink[:, 14].sum() > 2 * ink[14, :].sum()  # an upright i is tall


@pytest.mark.parametrize(
    ("name", "count", "first"), [("emnist-letters-train", 21, "g"), ("A_Z Handwritten Data", 200, "l")]
)
def test_the_real_kaggle_files(real_file, name, count, first):
    dataset = datasets.load(real_file(f"fixtures/csv/{name}.csv"))
    assert len(dataset.train) + len(dataset.test) == count and dataset.classes == LETTERS
    assert first in (LETTERS[dataset.train.labels[0]], LETTERS[dataset.test.labels[0]])

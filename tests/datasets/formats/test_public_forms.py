"""One small set in the forms that public data sets come in."""

import bz2
import io
import json
import lzma
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorlite import datasets
from tensorlite.errors import DataError, UsageError
from tests.datasets import forms

RNG = np.random.default_rng(0)
LABELS, NAMES = np.arange(36) % 3, np.array(["ant", "bee", "cow"])
IMAGES = RNG.integers(0, 60, (36, 8, 8), np.uint8)
IMAGES[np.arange(36), 2 * LABELS + 1] += 195
FLAT, WORDS = IMAGES.reshape(36, -1), NAMES[LABELS]
ROWS, ONE_HOT = np.c_[LABELS, FLAT], np.eye(3, dtype=int)[LABELS]
PARTS = {"train": slice(24), "test": slice(24, None)}
SIDES = ["train"] * 24 + ["test"] * 12


def at(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path(name)


def table(name, rows, separator=",", header=""):
    np.savetxt(at(name), rows, "%s", separator, header=header, comments="")


def pictures(pattern, rows=slice(None)):
    for n in range(36)[rows]:
        Image.fromarray(IMAGES[n]).save(at(pattern.format(n=n, name=WORDS[n], who=n // 3 % 4, side=SIDES[n])), "PNG")


def in_parts(write, train="train", test="test"):
    return lambda: [write(name, rows) for name, rows in zip((train, test), PARTS.values(), strict=True)]


def libsvm(name, rows):
    pairs = (" ".join(f"{k + 1}:{v / 255:.4f}" for k, v in enumerate(x) if v) for x in FLAT[rows])
    at(name).write_bytes(bz2.compress("\n".join(f"{y} {x}" for y, x in zip(LABELS[rows], pairs, strict=True)).encode()))


def qmnist(name, rows):
    wide = np.c_[LABELS, RNG.integers(0, 999, (36, 7))][rows].astype(">i4")
    at(f"q-{name}-images-idx3-ubyte.xz").write_bytes(lzma.compress(forms.idx(IMAGES[rows])))
    at(f"q-{name}-labels-idx2-int").write_bytes(
        b"\0\0\x0c\x02" + np.array(wide.shape, ">u4").tobytes() + wide.tobytes()
    )


def matlab(content):
    return lambda: pytest.importorskip("scipy.io").savemat("set.mat", content)


def parquet(name, columns, classes=None):
    writer = pytest.importorskip("pyarrow.parquet")
    facts = {"huggingface": json.dumps({"info": {"features": {"label": {"names": classes}}}})} if classes else None
    writer.write_table(sys.modules["pyarrow"].table(columns, metadata=facts), at(name))


def encoded(rows):
    streams = [io.BytesIO() for _ in IMAGES[rows]]
    for stream, image in zip(streams, IMAGES[rows], strict=True):
        Image.fromarray(image).save(stream, "PNG")
    return {"image": [{"bytes": stream.getvalue(), "path": None} for stream in streams], "label": LABELS[rows]}


def tiny_imagenet():
    pictures("train/{name}/images/{n}.JPEG", PARTS["train"])
    pictures("val/images/val_{n}.JPEG", PARTS["test"])
    table("val/val_annotations.txt", [[f"val_{n}.JPEG", WORDS[n], n, 0, 7, 7] for n in range(24, 36)], "\t")
    for label, name in enumerate(NAMES):
        table(f"train/{name}/{name}_boxes.txt", [[f"{n}.JPEG", n % 2, n % 5, 7, 7] for n in range(label, 24, 3)], "\t")
    table("wnids.txt", NAMES)


def npz_in_zip():
    np.savez(stream := io.BytesIO(), x=IMAGES, y=LABELS)
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("set.npz", stream.getvalue())


COLUMNS = IMAGES.swapaxes(1, 2).reshape(36, -1)
PACKED = [" ".join(map(str, row)) for row in FLAT]
SPLIT = {
    "counts in the names": in_parts(lambda name, rows: table(f"set_{name}.csv", ROWS[rows]), "train_24", "test_12"),
    "counts before the split": in_parts(
        lambda name, rows: table(f"set{name}.csv", ROWS[rows]), "-60k-train", "-1k-test"
    ),
    "shards": lambda: [
        table(f"set-{name}.csv", rows)
        for name, rows in zip(["train-1", "train-2", "test"], np.split(ROWS, 3), strict=True)
    ],
    "tra and tes": in_parts(lambda name, rows: table(f"set.{name}", np.c_[FLAT, LABELS][rows]), "tra", "tes"),
    "labels apart": in_parts(
        lambda name, rows: (table(f"x_{name}.csv", FLAT[rows]), table(f"y_{name}.csv", LABELS[rows]))
    ),
    "named labels apart, with an index": in_parts(
        lambda name, rows: (
            table(f"{name}X.txt", FLAT[rows], " "),
            table(f"{name}Y.csv", np.c_[range(36), WORDS][rows], ";", "id;Label"),
        )
    ),
    "one-hot labels apart": in_parts(
        lambda name, rows: (np.save(f"{name}_data.npy", IMAGES[rows]), table(f"{name}_labels.csv", ONE_HOT[rows]))
    ),
    "libsvm": in_parts(libsvm, "usps.bz2", "usps.t.bz2"),
    "qmnist": in_parts(qmnist),
    "pixels in one cell": lambda: table("faces.csv", np.c_[LABELS, PACKED, SIDES], ",", "emotion,pixels,Usage"),
    "a list in one cell": lambda: table("a.csv", np.c_[SIDES, [f'"{row.tolist()}"' for row in FLAT], WORDS]),
    "matlab struct": matlab(
        {
            "dataset": {
                name: {"images": COLUMNS[rows], "labels": LABELS[rows], "writers": np.arange(36)[rows]}
                for name, rows in PARTS.items()
            }
        }
    ),
    "parquet of pictures": lambda: [
        parquet(f"data/{name}.parquet", encoded(slice(12 * n, 12 * n + 12)), NAMES.tolist())
        for n, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"])
    ],
    "parquet of lists": lambda: parquet("set.parquet", {"image": IMAGES.tolist(), "digit": LABELS, "split": SIDES}),
    "tiny imagenet": tiny_imagenet,
    "class above split": lambda: pictures("{name}/{side}/{n}.png"),
    "a list for each split": lambda: (
        pictures("img/{n}.png"),
        in_parts(lambda name, rows: table(f"{name}.csv", np.c_[range(36), WORDS][rows], ",", "id,species"))(),
    ),
    "a list with a column of splits": lambda: (
        pictures("img/{who}/{n}.png"),
        table("all.tsv", [[SIDES[n], f"C:\\scans\\{n}.png", LABELS[n]] for n in range(36)], "\t"),
    ),
}
WHOLE = {
    "a name that ends in eMNIST": lambda: table("gestureMNIST.csv", ROWS),
    "class above writer": lambda: pictures("{name}/writer{who}/{n}.png"),
    "writer above class": lambda: pictures("writer{who}/{name}/{n}.png"),
    "class above folders that only the pixels tell from classes": lambda: pictures("{name}/lot-{who}/{n}.png"),
    "spaces": lambda: table("set.txt", [[f"{cell:4}" for cell in row] for row in ROWS], ""),
    "one-hot last": lambda: table("set.data", np.c_[FLAT / 255, ONE_HOT], " "),
    "one-hot first": lambda: table("set.csv", np.c_[ONE_HOT, FLAT]),
    "-1 to 1": lambda: table("set.csv", np.c_[LABELS, FLAT / 127.5 - 1]),
    "16 bits": lambda: np.savez("set.npz", faces=IMAGES * np.uint16(257), who=LABELS),
    "scikit-learn": lambda: np.savez(
        "set.npz", data=FLAT / 16, images=IMAGES / 16, target=LABELS, target_names=NAMES, DESCR="Text", frame=None
    ),
    "matlab, images last": matlab({"X": IMAGES.transpose(1, 2, 0), "y": LABELS[:, None]}),
    "parquet of columns": lambda: parquet(
        "set.parquet", {f"pixel{n}": FLAT[:, n] for n in range(64)} | {"class": WORDS}
    ),
    "pictures and a list": lambda: (
        pictures("{n}.png"),
        table("labels.txt", [[f"{n}.png", WORDS[n]] for n in range(36)], " "),
    ),
    "an archive in an archive": npz_in_zip,
}


def content(dataset, split):
    numbers = {name: at for names in (NAMES, "012") for at, name in enumerate(names)}
    return sorted(
        (bytes(image), numbers[dataset.classes[label]]) for image, label in zip(split.images, split.labels, strict=True)
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, private_places):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", [*SPLIT, *WHOLE])
def test_every_form_gives_the_same_images_labels_and_split(form, private_places):
    (SPLIT | WHOLE)[form]()
    clean = private_places / "clean.npz"
    arrays = {f"{x}_{name}": array[rows] for name, rows in PARTS.items() for x, array in (("x", IMAGES), ("y", LABELS))}
    np.savez(clean, **arrays if form in SPLIT else {"x": IMAGES, "y": LABELS})
    found, wanted = datasets.load("."), datasets.load(clean)
    assert content(found, found.train) == content(wanted, wanted.train)
    assert content(found, found.test) == content(wanted, wanted.test)


@pytest.mark.parametrize(
    ("form", "file"),
    [
        ("counts in the names", "set_train_24.csv"),
        ("shards", "set-train-2.csv"),
        ("libsvm", "usps.bz2"),
        ("labels apart", "y_test.csv"),
        ("a list for each split", "train.csv"),
    ],
)
def test_naming_one_file_brings_in_its_partners(form, file):
    SPLIT[form]()
    assert datasets.load(file).fingerprint == datasets.load(".").fingerprint


def test_levels_up_to_sixteen_are_stretched_and_reported():
    table("set.csv", np.c_[FLAT // 16, LABELS])
    dataset = datasets.load("set.csv", training=False)
    assert forms.holds(dataset.test, IMAGES // 16 * 16, LABELS) and "from 0 to 16" in " ".join(dataset.assumptions)


@pytest.mark.parametrize("labels", [1, 2])
def test_cifars_batches_are_joined_and_named(labels):
    images = RNG.integers(0, 256, (36, 3, 32, 32), np.uint8)
    records = np.c_[np.c_[LABELS // 2, LABELS][:, -labels:], images.reshape(36, -1)].astype(np.uint8)
    for name, part in zip(["data_batch_1", "data_batch_2", "test_batch"], np.split(records, 3), strict=True):
        at(f"batches-bin/{name}.bin").write_bytes(part.tobytes())
    table("batches-bin/batches.meta.txt", NAMES)
    dataset = datasets.load(shutil.make_archive("cifar", "gztar", ".", "batches-bin"))
    assert np.array_equal(dataset.train.images, images[:24]) and np.array_equal(dataset.test.labels, LABELS[24:])
    assert dataset.classes == tuple(NAMES)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_flat_colour_rows_are_read_as_planes_or_interleaved(axes):
    images = (np.arange(64).reshape(8, 8) + RNG.integers(0, 190, (36, 3, 1, 1))).astype(np.uint8)
    table("set.csv", np.c_[LABELS, images.transpose(axes).reshape(36, -1)])
    assert np.array_equal(datasets.load("set.csv", training=False).test.images, images)


DOUBTS = {  # how to write it, the flag that the message names, and the choice that settles it
    "two columns of text": (lambda: table("a.csv", np.c_[WORDS[::-1], FLAT, WORDS]), "label_column", "last"),
    "two arrays": (lambda: np.savez("a.npz", x=IMAGES, kind=LABELS, age=LABELS[::-1]), "label_column", "kind"),
    "two columns in a list": (
        lambda: (
            pictures("{n}.png"),
            table("a.csv", [[f"{n}.png", n % 2, WORDS[n]] for n in range(36)], ",", "f,sex,kind"),
        ),
        "label_column",
        "kind",
    ),
    "an odd range": (lambda: np.savez("a.npz", x=IMAGES / 51 - 2, y=LABELS), "pixel_range", "-2,3"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_true_doubt_names_the_flag_that_settles_it(doubt):
    write, flag, choice = DOUBTS[doubt]
    write()
    with pytest.raises(DataError, match=f"`{flag}"):
        datasets.load(".")
    assert forms.holds(datasets.load(".", training=False, **{flag: choice}).test, IMAGES, LABELS)


def test_folders_that_the_pixels_do_not_tell_apart_need_the_flag():
    for n, image in enumerate(forms.sample(36, side=8)[0]):
        Image.fromarray(image).save(at(f"{['red', 'blue'][n % 2]}/{['big', 'small'][n // 18]}/{n}.png"))
    with pytest.raises(DataError, match="`class_level=1` for big, small, or `class_level=2` for blue, red"):
        datasets.load(".")
    assert datasets.load(".", class_level=2).classes == ("blue", "red")


@pytest.mark.parametrize("classes", [("car", "ship", "train"), ("test_card", "test_tube", "train_car")])
def test_a_class_may_be_named_like_a_split(classes):
    forms.write_pictures(Path("set"), IMAGES, np.array(classes)[LABELS])
    assert datasets.load("set").classes == classes


def test_a_few_broken_pictures_are_skipped_and_listed_but_many_are_not():
    pictures("{name}/{n}.png")
    clean = datasets.load(".")
    at("ant/empty.png").touch()
    at("bee/cut.png").write_bytes(Path("ant/0.png").read_bytes()[:60])
    dataset = datasets.load(".")
    assert dataset.fingerprint == clean.fingerprint
    assert "empty.png is empty" in " ".join(dataset.assumptions) and "cut.png is damaged" in " ".join(
        dataset.assumptions
    )
    for n in range(3):
        at(f"cow/{n}.jpg").write_text("<html>")
    with pytest.raises(DataError, match="too many pictures cannot be read, 5 "):
        datasets.load(".")


@pytest.mark.parametrize(
    ("name", "start", "form"),
    [
        ("train.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("set.mat", b"MATLAB 7.3 MAT-file", "HDF5"),
        ("set.7z", b"7z\xbc\xaf\x27\x1c", "7z"),
        ("train.csv.zst", b"\x28\xb5\x2f\xfd", "Zstandard"),
        ("set.arff", b"% Digits\n@RELATION digits\n", "ARFF"),
        ("set.json", b'[{"label": 1, "pixels": [1,2,3,4,5]}]', "JSON"),
        ("data_batch_1", b"\x80\x02}q\x01", "pickle"),
        ("set.xyz", b"\x01\x02\x03", "no form that tensorlite knows"),
    ],
)
def test_a_sound_file_in_another_form_is_named_and_not_called_damaged(name, start, form):
    at(name).write_bytes(start + b"\0" * 40)
    for source in (name, ".")[: 1 if name == "set.xyz" else 2]:
        with pytest.raises(DataError, match=form) as refusal:
            datasets.load(source)
        assert "damaged" not in str(refusal.value) and "download" not in str(refusal.value)


def test_a_missing_extra_is_named(monkeypatch):
    for name in ("pyarrow", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, name, None)
    at("set").write_bytes(b"PAR1")
    with pytest.raises(UsageError, match=r"\.\[parquet\]"):
        datasets.load("set")


@pytest.mark.parametrize("form", ["libsvm", "matlab struct", "parquet of lists", "pixels in one cell"])
def test_a_cut_file_is_refused(form):
    SPLIT[form]()
    path = min(Path().iterdir())
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(DataError, match=path.name):
        datasets.load(".")


def test_a_pictures_side_does_not_depend_on_the_others_or_on_its_name():
    images, labels = forms.sample(300, 3, side=6)
    forms.write_pictures(Path("set"), images[:280], NAMES[labels[:280]])
    before = datasets.load("set")
    shutil.rmtree("set")
    forms.write_pictures(Path("set"), images[:4:-1], NAMES[labels[:4:-1]])
    after = datasets.load("set")
    for side, other in ((before.train, after.test), (before.test, after.train)):
        assert len(side) > 20 and not {*map(bytes, side.images)} & {*map(bytes, other.images)}


def test_a_gap_in_a_file_of_labels_is_not_made_a_class():
    table("x.csv", FLAT)
    table("y.csv", [f"{label}," for label in [*LABELS[:-1], "n/a"]])
    with pytest.raises(DataError, match="'n/a' of image 36"):
        datasets.load(".")

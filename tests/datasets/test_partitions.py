import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorlite.cli import main
from tensorlite.datasets import load
from tensorlite.datasets.partitions import Samples, partition
from tensorlite.errors import UsageError
from tests.datasets import forms

LABELS = np.repeat(np.arange(10), 600)


def counts(spec, clients, labels=LABELS, seed=0):
    """(clients, classes), of a partition that has every row once."""
    parts = partition(spec, Samples(labels), clients, 4, seed).parts
    assert sorted(np.concatenate(parts).tolist()) == list(range(len(labels)))
    return np.array([np.bincount(labels[part], minlength=labels.max() + 1) for part in parts])


def test_iid_parts_are_equal_and_mixed_even_from_sorted_rows():
    found = counts("iid", 7)
    assert np.ptp(found.sum(axis=1)) <= 1 and found.min() > 55


@pytest.mark.parametrize("alpha", [0.1, 1, 20])
def test_a_class_is_shared_out_with_the_variance_of_dirichlets_distribution(alpha):
    shares = counts(f"dirichlet:alpha={alpha}", 8, np.repeat(np.arange(300), 400)) / 400
    assert shares.var() == pytest.approx(1 / 8 * 7 / 8 / (8 * alpha + 1), rel=0.12)


@pytest.mark.parametrize(("spec", "clients", "each"), [("class", 5, 2), ("class", 30, 1), ("class:count=3", 20, 3)])
def test_by_class_each_client_has_so_many_classes_and_a_class_is_split_evenly(spec, clients, each):
    found = counts(spec, clients)
    assert ((found > 0).sum(axis=1) == each).all()
    assert np.ptp(found[found > 0]) <= 1


@pytest.mark.parametrize("spec", ["dirichlet:alpha=0.001", "class", "iid"])
@pytest.mark.parametrize("clients", [25, 30])
def test_no_client_is_left_empty(spec, clients):
    assert counts(spec, clients, np.array([0] * 28 + [1, 2])).sum(axis=1).min() == 1


def test_the_seed_fixes_the_partition():
    assert (counts("dirichlet", 5) == counts("dirichlet", 5)).all()
    assert (counts("dirichlet", 5) != counts("dirichlet", 5, seed=1)).any()


def test_writers_stay_whole_among_fewer_clients():
    writers = np.arange(len(LABELS)) % 11
    parts = partition("writer", Samples(LABELS, {"writer": writers}), 3, 4, 0).parts
    assert sorted(len(set(writers[part])) for part in parts) == [3, 4, 4]


@pytest.mark.parametrize(
    ("spec", "clients", "facts", "cause"),
    [
        ("dirichlet:alpha=0", 2, {}, "alpha must be from"),
        ("class:count=1", 2, {}, "count must be from 2 to 3"),
        ("class:count=4", 2, {}, "count must be from 2 to 3"),
        ("iid", 7, {}, "6 samples cannot be shared among 7"),
        ("writer", None, {}, "does not say who"),
        ("writer", 3, {"writer": list("aaabbb")}, "2 writers or folders, too few for 3"),
        ("writer", None, {"writer": [*"aaabb", ""]}, "1 training samples name no writer"),
        ("folder", None, {"writer": list("aaabbb")}, "only pictures"),
        ("folder", None, {"file": [f"set/{c}/1.png" for c in "abcabc"]}, "nothing but its class"),
        ("folder:level=3", None, {"file": [f"set/{c}/1.png" for c in "abcabc"]}, "level must be from 1"),
    ],
)
def test_a_partition_that_cannot_be_made_is_refused(spec, clients, facts, cause):
    with pytest.raises(UsageError, match=cause):
        partition(
            spec, Samples(np.arange(6) % 3, {name: np.array(each) for name, each in facts.items()}), clients, 4, 0
        )


# Sets in which an image's first pixel is its writer's number.
WHO, CLASSES = np.array([2, 10, 7, 7] * 9), np.arange(36) % 3
IMAGES = np.random.default_rng(0).integers(0, 256, (36, 8, 8), np.uint8)
IMAGES[:, 0, 0] = WHO


def png(image):
    Image.fromarray(image).save(content := io.BytesIO(), "png")
    return content.getvalue()


def pictures(pattern):
    for n, image in enumerate(IMAGES):
        path = Path(pattern.format(n=n, who=WHO[n], name="xyz"[CLASSES[n]], part=["train", "test"][n > 29]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(image))


def listed():
    pictures("all/{n}.png")
    lines = [f"all/{n}.png;{'xyz'[CLASSES[n]]};{WHO[n]}\r\n" for n in range(36)]
    Path("list.csv").write_text("File;Label;User ID\r\n" + "".join(lines), "utf-8-sig", newline="")


def table():
    header = ",".join(["writer", "label", *(f"p{n}" for n in range(64))])
    np.savetxt("set.csv", np.c_[WHO, CLASSES, IMAGES.reshape(36, -1)], "%d", ",", header=header, comments="")


def qmnist():
    wide = np.c_[CLASSES, CLASSES * 0, WHO, np.ones((36, 5))].astype(">i4")
    Path("qmnist-train-images-idx3-ubyte").write_bytes(forms.idx(IMAGES))
    Path("qmnist-train-labels-idx2-int").write_bytes(
        b"\0\0\x0c\x02" + bytes([0, 0, 0, 36, 0, 0, 0, 8]) + wide.tobytes()
    )


def matlab():
    split = {"images": IMAGES.reshape(36, -1), "labels": CLASSES + 1.0, "writers": WHO.astype(float)}
    other = split | {"writers": WHO + 1.0}
    pytest.importorskip("scipy.io").savemat("emnist-letters.mat", {"dataset": {"train": split, "test": other}})


def parquet():
    columns = {"image": list(map(png, IMAGES)), "writer_id": [f"f{who}" for who in WHO], "character": CLASSES}
    pytest.importorskip("pyarrow.parquet").write_table(pytest.importorskip("pyarrow").table(columns), "train.parquet")


FORMS = {
    "writer above class": lambda: pictures("{part}/writer{who}/{name}/{n}.png"),
    "class above writer": lambda: pictures("{name}/writer{who}/{n}.png"),
    "list": listed,
    "table": table,
    "npz": lambda: np.savez("set.npz", x=IMAGES, y=CLASSES, client_ids=WHO),
    "npz in splits": lambda: np.savez(
        "set.npz", x_train=IMAGES, y_train=CLASSES, writers_train=WHO, x_test=IMAGES, y_test=CLASSES, writers_test=-WHO
    ),
    "qmnist": qmnist,
    "matlab": matlab,
    "parquet": parquet,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_writer_is_a_client_in_whatever_form_the_data_names_them(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FORMS[form]()
    train = load(tmp_path, find_letters=False, image_size=8).train
    parts, names = partition("writer", Samples(train.labels, train.facts), None, 4, 0)
    assert [re.sub(r"\D", "", name) for name in names] == ["2", "7", "10"]
    assert [set(train.images[part, 0, 0, 0].tolist()) for part in parts] == [{2}, {7}, {10}]


def test_data_info_shows_the_clients(tmp_path, capsys):
    np.savez(tmp_path / "set.npz", x_train=IMAGES, y_train=CLASSES, x_test=IMAGES, y_test=CLASSES, users_train=WHO)
    shown = []
    for more in ([], ["--json"]):
        with pytest.raises(SystemExit):
            main(["data", "info", str(tmp_path / "set.npz"), "--partition", "writer", *more])
        shown.append(capsys.readouterr().out)
    assert "3 clients with 9 to 18 samples each" in shown[0] and "7 18 3 0 33%," in " ".join(shown[0].split())
    assert json.loads(shown[1])["clients"][1] == {"name": "7", "size": 18, "classes": {"0": 6, "1": 6, "2": 6}}

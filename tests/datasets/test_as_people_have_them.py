import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

from tensorlite import datasets
from tensorlite.datasets.formats.pictures import open_picture
from tensorlite.errors import DataError

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 8, 8), np.uint8)
NAMES = ["cat", "dog", "Great Dane"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def png(n):
    Image.fromarray(IMAGES[n]).save(file := io.BytesIO(), "png")
    return file.getvalue()


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(path).name


def assert_read(names, rows=range(30), source="."):
    data = datasets.load(source)
    found = {
        x.tobytes(): data.classes[y] for s in (data.train, data.test) for x, y in zip(s.images, s.labels, strict=True)
    }
    assert found == {IMAGES[n].tobytes(): names[n % len(names)] for n in rows} and len(data.classes) == len(names)


@pytest.mark.parametrize("pattern", ["{0}/{1}.png", "train/{0}.{1}.png", "{0}_{1}.png", "all/{0} ({1}).png"])
def test_the_class_is_in_the_folder_or_the_name_and_a_readme_is_no_data(pattern):
    for n in range(30):
        put(pattern.format(NAMES[n % 3], n), png(n))
    put("README.md", "|1|2|3|4|5|\n|9|9|10|10|10|\n")
    assert_read(NAMES)


def test_what_a_camera_calls_its_pictures_is_no_class():
    for n in range(30):
        put(f"{['IMG', 'DSC'][n % 2]}_{n}.png", png(n))
    with pytest.raises(DataError, match="no data set"):
        datasets.load(".")


@pytest.mark.parametrize("names", ["ABC", ["A", "B", "a"], [str(n) for n in range(26)]])
def test_the_classes_are_those_of_the_data(names):
    labels = np.array([names[n % len(names)] for n in range(30)])
    np.savez("set.npz", x=IMAGES, y=labels.astype(int) if len(names) == 26 else labels)
    assert_read(names)


def test_a_list_may_be_json_lines_and_may_have_gaps():
    rows = [{"file_name": put(f"{n}.png", png(n)), "label": {4: None, 5: "NA"}.get(n, NAMES[n % 3])} for n in range(30)]
    put("metadata.jsonl", "\n".join(map(json.dumps, rows)))
    assert_read(NAMES, {*range(30)} - {4, 5})


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_a_list_is_read_right_or_refused(encoding):
    names = ["кошка", "мышка"]
    put(
        "list.csv",
        "\n".join(["file,label", *(f"{put(f'{n}.png', png(n))},{names[n % 2]}" for n in range(30))]).encode(encoding),
    )
    if encoding == "utf-8":
        return assert_read(names)
    with pytest.raises(DataError, match="save it as UTF-8"):
        datasets.load(".")


def test_one_hot_columns_go_by_name_and_a_row_without_one_mark_is_left_out():
    names = ["Mouldy", "Ripe - G1", "Unripe"]
    for part, rows, columns in (("train", range(21), [0, 1, 2]), ("test", [21, 23, 24, 26], [0, 2])):
        lines = [["filename", *(names[c] for c in columns)]]
        lines += [[put(f"{part}/p{n}.png", png(n)), *(str(int(c == n % 3 or n == 7)) for c in columns)] for n in rows]
        put(f"{part}/_classes.csv", "\n".join(map(", ".join, lines)))
    assert_read(names, {*range(21), 21, 23, 24, 26} - {7})


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_in_a_zip_that_does_not_say_their_encoding(encoding):
    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile("a.zip", "w") as archive:
        for n in range(30):
            archive.writestr(Unflagged(f"{['niño', 'café'][n % 2]}/{n}.png"), png(n))
    assert_read(["niño", "café"])
    info = [sys.executable, "-m", "tensorlite", "data", "info", "a.zip"]
    assert b"ni\\xf1o" in subprocess.check_output(info, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_sizes_in_names_do_not_part_the_files():
    for part, rows in (("Train", np.arange(21)), ("Test", np.arange(21, 30))):
        np.savetxt(f"csv{part}Images {len(rows)}x64.csv", IMAGES[rows].reshape(-1, 64), "%d", ",")
        np.savetxt(f"csv{part}Label {len(rows)}x1.csv", rows % 3, "%d")
    assert_read("012")


@pytest.mark.parametrize("header", ["id,a,b,c,d,kind\n", "id,x1,x2,x3,x4,kind\n", ""])
def test_measurements_are_not_pixels(header):
    put(
        "m.csv",
        header
        + "\n".join(
            ",".join([*[str(n)] * bool(header), *map(str, x[0, :4] / 10), NAMES[n % 3]]) for n, x in enumerate(IMAGES)
        ),
    )
    with pytest.raises(DataError, match=r"measurements.*tl\.fit"):
        datasets.load("m.csv")


def test_a_turned_tiff_is_upright():
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(IMAGES[0, :4]).save("a.tif", exif=exif)
    np.testing.assert_array_equal(open_picture("a.tif"), np.rot90(IMAGES[0, :4], -1))


def test_mldatas_matlab_files_are_flattened_by_rows():
    order = np.array(["label", "data"], object)
    scipy.io.savemat(
        "m.mat", {"data": IMAGES.reshape(30, -1).T, "label": np.arange(30)[None] % 3, "mldata_descr_ordering": order}
    )
    assert_read("012")


@pytest.mark.parametrize("form", ["after an id", "raw", "tensor", "beside ragged lists"])
def test_sound_parquet_files(form):
    pa, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    columns = {
        "after an id": {"id": [bytes([n]) * 16 for n in range(30)], "image": [*map(png, range(30))]},
        "raw": {"image": [x.tobytes() for x in IMAGES]},
        "tensor": {"image": pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES)},
        "beside ragged lists": {"image": IMAGES.tolist(), "tags": [["a"] * (n % 3) for n in range(30)]},
    }[form]
    parquet.write_table(pa.table(columns | {"label": np.arange(30) % 3}), "set.parquet")
    assert_read("012")

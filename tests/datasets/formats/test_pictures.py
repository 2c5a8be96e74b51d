import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

from tensorlite.datasets.formats.picture_files import open_any
from tensorlite.datasets.formats.pictures import open_picture
from tensorlite.errors import DataError
from tensorlite.segmentation import ruled_lines
from tensorlite.segmentation.ink import find_ink
from tensorlite.segmentation.straight_lines import REACH, Straight

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8))


def exif(orientation):
    tags = Image.Exif()
    tags.update({0x0112: orientation, 0x010F: "Maker", 0x011A: 72.0, 0x8769: {0x9003: "2024:01:01", 0x829A: 0.01}})
    return tags.tobytes()


def traced(function):
    """Its result, and the most bytes that it held."""
    function()  # so that imports do not count
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def saved(form, tags):
    PICTURE.save(stream := io.BytesIO(), form, exif=tags)
    return stream


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF"])
def test_every_orientation_is_turned_as_pillow_turns_it(form):
    for orientation in range(1, 9):
        stream = saved(form, exif(orientation))
        assert np.array_equal(open_picture(stream), ImageOps.exif_transpose(Image.open(stream)))


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_photo_with_damaged_exif_is_still_read(form):
    sound, turned = exif(6), 0
    for at in range(6, len(sound)):
        for byte in (2, 5, 255):
            picture = open_picture(saved(form, sound[:at] + bytes([byte]) + sound[at + 1 :]))
            turned += picture.size == (6, 9)
    assert turned > 2 * len(sound)


@pytest.mark.parametrize("size", [(100_000, 30), (1, 65_536)])
def test_a_picture_with_too_long_a_side_is_refused_by_name_before_it_is_decoded(size, tmp_path):
    (picture := Image.new("L", size)).save(path := tmp_path / "strip.bmp")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(DataError, match=f"strip.bmp is {size[0]:,}×{size[1]:,} pixels.*65,535 a side"):
        open_any(path)
    with pytest.raises(DataError, match="65,535 a side"):
        open_any(picture)


@pytest.mark.parametrize(("size", "cause"), [((0, 5), "no pixels"), ((12_000, 12_000), "120 megapixels")])
def test_a_picture_in_memory_has_the_limits_of_a_file(size, cause):
    with pytest.raises(DataError, match=cause):
        open_any(Image.new("1", size))


@pytest.mark.parametrize("turned", [False, True])
def test_the_ink_of_a_thin_strip_is_found_in_memory_that_goes_by_its_pixels(turned):
    strokes = np.zeros((20, 12_000), bool)
    strokes[4:16, 50::100] = strokes[4:16, 51::100] = strokes[4:16, 52::100] = True
    strokes = strokes.T if turned else strokes
    ink, peak_bytes = traced(lambda: find_ink(Image.fromarray(np.where(strokes, 20, 240).astype(np.uint8))))
    assert np.array_equal(ink.darkness > 0.5, strokes)
    assert peak_bytes < 200 * strokes.size


def test_the_teeth_of_a_long_comb_are_told_from_stray_stems_without_a_table_of_all_pairs():
    teeth = np.arange(0.0, 60_000, 30)
    feet = np.sort(np.r_[teeth, 40, 3_010, 45_020])
    line = Straight(np.arange(60_000), np.zeros(60_000), np.eye(2 * REACH + 1)[REACH])
    even, peak_bytes = traced(lambda: ruled_lines._evenly_spaced(feet, line))
    assert np.array_equal(feet[even], teeth)
    assert peak_bytes < 1000 * len(feet)

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tensorlite.datasets.pictures import open_picture

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8))


def exif(orientation):
    tags = Image.Exif()
    tags.update({0x0112: orientation, 0x010F: "Maker", 0x011A: 72.0, 0x8769: {0x9003: "2024:01:01", 0x829A: 0.01}})
    return tags.tobytes()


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

"""Finding and cropping letters, judged without a trained model."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage

from tensorlite.errors import DataError
from tensorlite.reading import read_image
from tensorlite.segmentation.ink import greatest
from tests.reading.pages import photograph, typeset

TEXT = "jumpy fizz\nin a quick\nwild box"
LAYOUT = "xxxxx xxxx\nxx x xxxxx\nxxxx xxx"
ALWAYS_X = SimpleNamespace(  # its class is a Cyrillic letter, so the ink alone says where letters end
    classes=("\u0445",), image_shape=(1, 28, 28), probabilities=lambda images: np.ones((len(images), 1))
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def read(tmp_path):
    def save_and_read(picture, name="page.png", single=False, **options):
        picture.save(tmp_path / name, compress_level=1, **options)
        reading = read_image(tmp_path / name, ALWAYS_X, single=single)
        return replace(reading, text=reading.text.replace("\u0445", "x"))

    return save_and_read


@pytest.mark.parametrize("window", [0, 2, 5, 8, 17, 30, 99])
def test_the_greatest_nearby_is_scipys(rng, window):
    values = (255 * rng.random((23, 41)) ** 200).astype(np.uint8)
    assert np.array_equal(greatest(values, window), ndimage.maximum_filter(values, window | 1, mode="constant"))


def strokes(size, pen, *paths):
    """Black lines through the points of each path, on white."""
    picture = Image.new("L", size, 255)
    for path in paths:
        ImageDraw.Draw(picture).line(path, 0, pen, joint="curve")
    return picture


@pytest.mark.parametrize("degrees", [-14, 0, 5])
def test_words_and_lines_are_found_on_a_tilted_photo(read, rng, degrees):
    ink = typeset(TEXT).rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    assert read(photograph(ink, rng), "page.jpg").text == LAYOUT


@pytest.mark.parametrize(("size", "bold"), [(22, 0), (60, 3), (130, 0)])
def test_writing_may_be_small_large_or_bold(read, rng, size, bold):
    assert read(photograph(typeset(TEXT, size, bold), rng)).text == LAYOUT


def test_faint_pencil_is_found(read, rng):
    assert read(photograph(typeset(TEXT), rng, contrast=0.25, noise=3)).text == LAYOUT


def test_chalk_on_a_blackboard_is_found(read, rng):
    assert read(ImageOps.invert(photograph(typeset(TEXT), rng))).text == LAYOUT


def test_a_sharp_shadow_across_the_page_is_not_ink(read, rng):
    page = np.array(photograph(typeset(TEXT), rng))
    y, x = np.indices(page.shape[:2])
    page[x + y / 2 > 330] //= 2
    assert read(Image.fromarray(page)).text == LAYOUT


@pytest.mark.parametrize(("shade", "falloff"), [(30, 0.45), (110, 0.45), (250, 0.1)])
def test_the_desk_around_the_sheet_is_not_ink(read, rng, shade, falloff):
    sheet = ImageOps.expand(photograph(ImageOps.expand(typeset(TEXT), 60), rng, shade=falloff), 70, (shade,) * 3)
    assert read(sheet.rotate(4, Image.Resampling.BICUBIC, fillcolor=(shade,) * 3)).text == LAYOUT


@pytest.mark.parametrize(("text", "layout"), [(TEXT, LAYOUT), (" ", "")])
def test_a_small_sheet_is_found_on_a_wooden_desk(read, rng, text, layout):
    grain = Image.fromarray(rng.integers(40, 90, (200, 12), np.uint8))
    desk, sheet = grain.resize((1000, 800)).convert("RGB"), photograph(typeset(text, 40).resize((480, 300)), rng)
    sheet = sheet.convert("RGBA").rotate(5, Image.Resampling.BICUBIC, expand=True)
    desk.paste(sheet, (200, 250), sheet)
    assert read(desk, "desk.jpg").text == layout


def test_letters_outside_a_lamps_pool_of_light_are_found(read):
    page = np.asarray(typeset(TEXT))
    y, x = np.ogrid[-1 : 1 : page.shape[0] * 1j, -1.3 : 0.9 : page.shape[1] * 1j]
    light = 70 + 170 * np.exp(-4 * (x**2 + y**2))
    assert read(Image.fromarray((light * (1 - page / 340)).astype(np.uint8))).text == LAYOUT


def test_pale_ruled_lines_are_not_ink(read, rng):
    ink = np.array(typeset(TEXT))
    ruled = np.arange(len(ink)) % 45 < 2
    ink[ruled] = ink[ruled].clip(70)
    ink = Image.fromarray(ink)
    assert read(photograph(ink.rotate(2, Image.Resampling.BICUBIC), rng)).text == LAYOUT


def test_commas_and_full_stops_are_left_out(read):
    assert read(typeset("well, its fine.")).text == "xxxx xxx xxxx"


def test_specks_are_not_letters(read, rng):
    ink = typeset(TEXT, 90)
    for centre in rng.random((150, 2)) * ink.size:
        ImageDraw.Draw(ink).circle(tuple(centre), rng.uniform(0.5, 2.5), 255)
    assert read(photograph(ink, rng)).text == LAYOUT


def test_boxes_hold_the_ink_with_the_dots_of_i_and_j(read):
    picture, font, boxes = Image.new("L", (2300, 1800), 255), ImageFont.load_default(150), []
    for index, letter in enumerate("nijo"):
        alone = Image.new("L", picture.size)
        ImageDraw.Draw(alone).text((300 + 110 * index, 500), letter, 255, font)
        picture.paste(0, mask=alone)
        boxes.append(alone.getbbox())
    np.testing.assert_allclose([letter.box for letter in read(picture).letters], boxes, atol=3)


def test_a_small_i_among_tall_letters_keeps_its_dot(read):
    tall = ([(x, 30), (x, 150), (x + 50, 150)] for x in (30, 190, 280))
    letters = read(strokes((380, 180), 5, *tall, [(135, 112), (135, 150)], [(135, 88), (135, 93)])).letters
    np.testing.assert_allclose([letter.box[1] for letter in letters], [30, 88, 30, 30], atol=2)


def test_strokes_that_do_not_quite_meet_are_one_letter(read):
    t = [(40, 40), (120, 40)], [(80, 58), (80, 140)]
    k = [(170, 40), (170, 140)], [(230, 40), (182, 90), (230, 140)]
    e = [(350, 40), (280, 40), (280, 140), (350, 140)], [(296, 90), (340, 90)]
    ell = [(400, 40), (400, 140)], [(450, 40), (450, 140)]
    boxes = [letter.box for letter in read(strokes((500, 180), 6, *t, *k, *e, *ell)).letters]
    np.testing.assert_allclose([box[0] for box in boxes], [40, 167, 277, 397, 447], atol=3)


@pytest.mark.parametrize("pen", [2, 12, 40, 75])
@pytest.mark.parametrize("light_ink", [False, True])
def test_any_pen_gives_a_centred_letter_with_strokes_like_emnists(read, pen, light_ink):
    picture = strokes((500, 420), pen, [(90, 70), (90, 330), (300, 330)])
    (letter,) = read(ImageOps.invert(picture) if light_ink else picture).letters
    rows, columns = np.nonzero(letter.image[0] > 127)
    assert 19 <= np.ptp(rows) + 1 <= 26
    assert abs(rows.min() + rows.max() - 27) <= 1 and abs(columns.min() + columns.max() - 27) <= 1
    assert 1.7 < letter.image[0, 10].sum() / 255 < 5.5
    assert letter.image[0, 6, 20] == 0  # an L, upright


@pytest.mark.parametrize("seed", range(4))
def test_a_bold_letter_on_grainy_paper_stays_whole(read, seed):
    ink = ImageOps.invert(strokes((260, 260), 22, [(80, 75), (180, 185)], [(180, 75), (80, 185)]))
    (letter,) = read(photograph(ink, np.random.default_rng(seed))).letters
    assert letter.image[0, 13:15, 13:15].min() > 200


@pytest.mark.parametrize("letter", "eimoEH")
@pytest.mark.parametrize("margin", [0, 6])
def test_a_tightly_cropped_letter_is_found(read, letter, margin):
    ink = typeset(letter, 100)
    ink = ImageOps.expand(ink.crop(ink.getbbox()), (margin + 12 * (letter in "il"), margin))
    (found,) = read(ImageOps.invert(ink)).letters
    np.testing.assert_allclose(found.box, ink.getbbox(), atol=2)


def test_single_makes_one_letter_of_strokes_far_apart(read):
    picture = strokes((200, 200), 6, [(50, 40), (50, 160)], [(150, 40), (95, 100), (150, 160)])
    assert (read(picture).text, read(picture, single=True).text) == ("xx", "x")


def test_exif_rotation_is_undone_and_boxes_are_upright(read):
    page, exif = ImageOps.invert(typeset(TEXT)), Image.Exif()
    exif[0x0112] = 6
    turned = read(page.rotate(90, expand=True), "turned.jpg", exif=exif, quality=95)
    np.testing.assert_allclose([each.box for each in turned.letters], [each.box for each in read(page).letters], atol=1)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("black-on-clear.png", lambda ink: Image.merge("LA", [ink.point(lambda _: 0), ink])),
        ("white-on-clear.png", lambda ink: Image.merge("RGBA", [ink.point(lambda _: 255)] * 3 + [ink])),
        ("opaque-alpha.png", lambda ink: ImageOps.invert(ink).convert("RGBA")),
        ("16-bit.png", lambda ink: Image.fromarray(60_000 - 200 * np.asarray(ink, np.uint16))),
        ("12-bit.tif", lambda ink: Image.fromarray(4000 - 14 * np.asarray(ink, np.uint16))),
        ("float.tif", lambda ink: Image.fromarray(1 - np.asarray(ink, np.float32) / 255)),
        ("cmyk.jpg", lambda ink: ImageOps.invert(ink).convert("CMYK")),
        ("fax.tif", lambda ink: ImageOps.invert(ink).convert("1", dither=Image.Dither.NONE)),
        ("palette.gif", lambda ink: ImageOps.colorize(ink, "ivory", "blue")),
    ],
)
def test_every_kind_of_file_gives_the_same_letters(read, name, convert):
    ink = typeset("jinx")
    found, plain = (np.array([each.image for each in r.letters], float) for r in (read(convert(ink), name), read(ink)))
    assert found.shape == plain.shape == (4, 1, 28, 28)
    assert np.abs(found - plain).mean() < 8


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (300, 200)])
@pytest.mark.parametrize("colour", ["white", "black", (0, 0, 0, 0)])
def test_a_picture_of_one_colour_is_blank(read, size, colour):
    reading = read(Image.new("RGBA", size, colour))
    assert (reading.text, reading.letters) == ("", ())


@pytest.mark.parametrize("noise", [2, 15])
def test_grainy_shaded_paper_with_specks_is_blank(read, rng, noise):
    ink = Image.new("L", (900, 700))
    for centre in rng.random((20, 2)) * ink.size:
        ImageDraw.Draw(ink).circle(tuple(centre), rng.uniform(1, 4), 255)
    assert read(photograph(ink, rng, shade=0.6, noise=noise), "blank.jpg").text == ""


def test_a_texture_is_refused(read):
    with pytest.raises(DataError, match=r"page\.png.*too many for writing"):
        read(Image.fromarray(np.tile(np.pad(np.zeros((3, 3), np.uint8), 3, constant_values=255), (150, 150))))

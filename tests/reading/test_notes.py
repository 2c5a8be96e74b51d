"""Notes and forms: case, digits, signs, and what is no writing. The hand is Pillow's font, never trained on."""

import io
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

from tensorlite.errors import UsageError
from tensorlite.reading import annotate, read_image, transcribing
from tensorlite.reading.alphabet import CHARACTERS, allowed
from tensorlite.reading.language import in_context, letter_sequences
from tests.reading.pages import photograph, typeset
from tests.reading.real import scores, texts_in


def page(text, size=60):
    return ImageOps.invert(typeset(text, size))


def glyph(character, size=60):
    ink = typeset(character, size)
    return ink.crop(ink.getbbox())


@pytest.mark.slow
def test_real_pictures_are_read(real_file, shipped):
    texts = texts_in(real_file("data/handwriting"))
    total = scores((read_image(path, shipped).text, text) for path, text in texts.items())["all"]
    assert total["wrong"] <= 0.06 * total["characters"] and total["wrong_with_case"] <= 0.1 * total["characters"]
    assert total["wrong_digits"] <= 0.1 * total["digits"]


@pytest.mark.parametrize(
    "text",
    [
        "Call Sue at 10:45,\nand buy 250 eggs!",
        "21250",
        "Flat 4B, room 12a",
        "Who owes us $7.50?",
        "you list 505 solos",
        "Hens (six) - OK",
        "3+48=51",
    ],
)
def test_case_digits_and_signs_are_read(shipped, text):
    assert read_image(photograph(typeset(text), np.random.default_rng(0)), shipped).text == text


def test_a_line_longer_than_the_networks_window_is_read_whole(shipped):
    text = "the quick brown fox jumps over the lazy dog " * 4 + "42"
    assert read_image(page(text, 30), shipped).text == text


def test_boxes_hold_each_characters_own_ink(shipped):
    ink, boxes, x = Image.new("L", (900, 240)), [], 60
    for character in "Hi,ne5.":
        alone = Image.new("L", ink.size)
        ImageDraw.Draw(alone).text((x, 50), character, 255, font_size=110)
        ink.paste(255, mask=alone)
        boxes.append(alone.getbbox())
        x = boxes[-1][2] + 14
    letters = read_image(ImageOps.invert(ink), shipped).letters
    np.testing.assert_allclose([letter.box for letter in letters], boxes, atol=3)


def test_letters_far_apart_are_all_read(shipped):
    ink, rows = Image.new("L", (2200, 1300)), ["AILBTC", "lo1k7x", "EOIRSJ"]
    for row, line in enumerate(rows):
        for column, character in enumerate(line):
            ink.paste(own := glyph(character), (100 + 380 * column, 200 + 400 * row - own.height))
    lines = read_image(ImageOps.invert(ink), shipped).text.replace(" ", "").splitlines()
    assert [len(line) for line in lines] == [6, 6, 6] and lines[0] == rows[0]


def test_a_sign_that_is_not_known_is_kept(shipped):
    ink = typeset("ab    cd")
    ImageDraw.Draw(ink).line([(190, 62), (206, 108), (166, 80), (214, 80), (174, 108), (190, 62)], 255, 4)
    first, star, last = read_image(ImageOps.invert(ink), shipped).text.split()
    assert (first, len(star), last) == ("ab", 1, "cd")


def test_a_heading_and_small_writing_are_both_read(shipped):
    ink = ImageOps.expand(typeset("MENU DU JOUR", 130), (0, 0, 0, 100))
    ink.paste(glyph("two green teas", 40), (150, 330))
    assert read_image(ImageOps.invert(ink), shipped).text == "MENU DU JOUR\ntwo green teas"


def test_a_large_h_is_not_taken_for_a_box(shipped):
    ink = ImageOps.expand(typeset("ow are you"), (90, 60, 0, 0))
    for stroke in [(70, 70), (70, 165)], [(135, 70), (135, 165)], [(70, 118), (135, 118)]:
        ImageDraw.Draw(ink).line(stroke, 255, 4)
    assert read_image(ImageOps.invert(ink), shipped).text == "How are you"


def test_letters_of_two_lines_that_touch_go_to_their_own_lines(shipped):
    ink = Image.new("L", (900, 300))
    ink.paste(glyph("we go home soon"), (60, 60))
    ink.paste(255, (60, 114), glyph("we do need more"))
    assert ndimage.label(np.asarray(ink) > 127)[1] < 24
    assert read_image(ImageOps.invert(ink), shipped).text == "we go home soon\nwe do need more"


def test_what_is_left_out_is_reported_and_drawn(shipped):
    ink = ImageOps.expand(typeset("two green teas"), (0, 0, 100, 0))
    ImageDraw.Draw(ink).line([(800, 20), (803, 150)], 130, 14)
    reading = read_image(ImageOps.invert(ink), shipped)
    assert reading.text == "two green teas"
    np.testing.assert_allclose(reading.left_out, [(793, 20, 810, 150)], atol=4)
    assert (np.diff(np.asarray(annotate(reading), int)[..., ::2]) > 60).any()


@pytest.mark.parametrize("grain", [3, 6, 12])
def test_a_picture_of_shapes_and_shades_gives_no_text(shipped, grain):
    noise = np.random.default_rng(grain).normal(size=(2, 400, 500))
    shades = sum(
        ndimage.gaussian_filter(each, scale) * scale for each, scale in zip(noise, (grain, 4 * grain), strict=True)
    )
    reading = read_image(Image.fromarray((128 + 130 * shades).clip(0, 255).astype(np.uint8)), shipped)
    assert reading.text == "" and reading.left_out


def test_a_label_on_a_texture_is_read_and_the_texture_is_not(shipped, monkeypatch):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(900, 1100)), 2.5)
    picture = Image.fromarray((170 + 420 * noise).clip(0, 255).astype(np.uint8))
    picture.paste(page("two green teas", 40), (200, 300))
    read, spot_lines = [], transcribing.spot_lines
    monkeypatch.setattr(transcribing, "spot_lines", lambda lines, size: read.extend(lines) or spot_lines(lines, size))
    assert read_image(picture, shipped).text == "two green teas" and sum(map(len, read)) < 200


@pytest.mark.slow
def test_photos_of_hands_give_no_text(real_file, shipped):
    with zipfile.ZipFile(real_file("data/pictures/sign-digits.zip")) as photos:
        names = [name for name in photos.namelist() if name.endswith("JPG")][7::50]
        texts = [read_image(Image.open(io.BytesIO(photos.read(name))), shipped).text for name in names]
    assert sum(map(bool, texts)) <= len(texts) / 20


@pytest.mark.parametrize(
    ("written", "alphabet", "text"),
    [
        ("SO1", "digits", "501"),
        ("50 10", "capitals", "SO IO"),
        ("Big Fox.", "a-z", "big fox"),
        ("1O.5", "0-9.", "10.5"),
    ],
)
def test_an_alphabet_limits_the_answers(shipped, written, alphabet, text):
    assert read_image(page(written), shipped, alphabet=alphabet).text == text


def test_a_letter_in_a_field_of_digits_is_unsure(shipped):
    assert [each.unsure for each in read_image(page("47K3"), shipped, alphabet="digits").letters] == [0, 0, 1, 0]


def test_an_alphabet_takes_ranges_and_names_what_is_wrong():
    assert "".join(np.array(CHARACTERS)[allowed("0-3X-Z, -", CHARACTERS)]) == "0123XYZ,-"
    for alphabet, cause in ("9-0", "backwards"), ("abж", "does not read ж"), (" ", "empty"):
        with pytest.raises(UsageError, match=cause):
            allowed(alphabet, CHARACTERS)


@pytest.mark.parametrize("character", "7Ke")
def test_a_single_character_has_its_case_or_is_a_digit(shipped, character):
    assert read_image(page(character), shipped, single=True).text == character


def test_another_letter_model_names_the_characters_that_the_line_network_finds(shipped):
    """It answers in its own classes, and only its plain strokes are told apart by their words."""
    own = SimpleNamespace(classes=shipped.classes, image_shape=shipped.image_shape, probabilities=shipped.probabilities)
    assert read_image(page("MINI KIT, tall hills."), own).text == "mini kit tall hills"
    own.probabilities = lambda crops: np.eye(26)[[16] * len(crops)]
    assert read_image(page("two 42"), own).text == "qqq qq"


def test_a_model_with_a_sign_among_its_classes_keeps_its_probabilities():
    own = SimpleNamespace(classes=("a", "b", "c", "+"), image_shape=(1, 28, 28))
    own.probabilities = lambda crops: np.tile([0.5, 0.15, 0.05, 0.3], (len(crops), 1))
    names, chances = zip(*read_image(page("ab"), own).letters[0].guesses, strict=True)
    assert names == ("a", "+", "b") and chances == pytest.approx([0.5, 0.3, 0.15])


def revised(*words):
    """Each place is a character, or two with the first a little likelier."""
    chances = [np.zeros((len(word), len(CHARACTERS) + 1)) for word in words]
    for rows, word in zip(chances, words, strict=True):
        for row, place in zip(rows, word, strict=True):
            row[[CHARACTERS.index(each) for each in place]] = (0.6, 0.4) if len(place) > 1 else 1
    found = in_context(chances, CHARACTERS, letter_sequences({"you": 9000, "list": 5000, "and": 9000, "the": 1}))
    return " ".join("".join(CHARACTERS[at] for at in word.argmax(axis=1)) for word in found)


def test_neighbours_settle_what_looks_alike():
    assert revised(["y", "0o", "u"], ["l", "i", "5s", "t"], ["2", "o0", "s5"]) == "you list 205"
    assert revised("AB", ["cC"], ["oO", "sS"], "DE") == "AB C OS DE"


def test_only_words_prefer_the_usual_letters():
    assert revised("the", "list", ["a", "un", "d"]) == "the list and"
    assert revised("xqzv", "kjwq", ["q", "x", "a", "un", "d", "z", "j"]) == "xqzv kjwq qxaudzj"

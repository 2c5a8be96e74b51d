"""Harsh pages, and what a letter's surroundings tell. The hand is Pillow's font, which the model never trained on."""

import numpy as np
import pytest
from PIL import ImageDraw, ImageOps

from tensorlite.reading import read_image
from tensorlite.reading.judging import judge
from tensorlite.reading.practice import CLUTTER, Hand
from tests.reading.hands import FontHand
from tests.reading.pages import mistakes, typeset
from tests.reading.sheets import sheet


def read(ink, predictor):
    return read_image(ImageOps.invert(ink), predictor)


@pytest.mark.parametrize("kind", ["ruled", "squared", "boxes", "edges", "creases", "umlauts"])
def test_what_is_not_writing_neither_adds_letters_nor_spoils_them(shipped, kind):
    rng = np.random.default_rng(5)
    pages = [sheet(kind, FontHand(), rng, rows=2, height=36) for _ in range(2)]
    assert sum(mistakes(read_image(picture, shipped).text.lower(), text) for picture, text in pages) <= 2


def test_a_line_as_black_as_the_pen_through_the_letters_is_taken_out(shipped):
    ink = typeset("jumpy box\nquick dogs")
    for y in (105, 189):
        ImageDraw.Draw(ink).line([(0, y), (ink.width, y)], 255, 2)
    assert read(ink, shipped).text == "jumpy box\nquick dogs"


def test_punched_holes_are_no_letters_and_a_column_of_pale_letters_is(shipped):
    ink = ImageOps.expand(typeset("jumpy box\nquick dogs"), (40, 0, 80, 0))
    for y in (90, 174):
        ImageDraw.Draw(ink).circle((40, y), 15, 150)
        ImageDraw.Draw(ink).circle((49, y), 12, 0)
    pale = typeset("H\nK").point(lambda value: value // 2)
    pale = pale.crop(pale.getbbox())
    ink.paste(pale, (ink.getbbox()[2] + 50, typeset("H\nK").getbbox()[1]))
    assert read(ink, shipped).text == "jumpy box H\nquick dogs K"


def test_clutter_in_the_margin_does_not_split_a_line(shipped):
    picture, text = sheet("edges", FontHand(), np.random.default_rng(175), rows=4, height=36)
    assert [*map(len, read_image(picture, shipped).text.splitlines())] == [*map(len, text.splitlines())]


def pushed_together(word):
    """Under two lines of letters that stand apart."""
    ink, x = ImageOps.expand(typeset("DUST wavy\nZEN moth"), (0, 0, 0, 90)), 70
    for letter in word:
        alone = typeset(letter)
        alone = alone.crop(alone.point(lambda value: value > 127).getbbox())
        ink.paste(255, (x, 275 - alone.height), alone)
        x += alone.width - 2
    return ink


@pytest.mark.parametrize("word", ["BOX", "DOG", "pod", "wet", "sand", "2048"])
def test_letters_are_read_where_they_touch_at_a_point_or_along_their_sides(shipped, word):
    ink = pushed_together(word)
    assert len(shipped.preparation.cut(ImageOps.invert(ink))) < 15 + len(word)
    assert read(ink, shipped).text.splitlines()[-1] == word


def test_letters_that_overlap_do_not_hide_the_spaces(shipped):
    picture, text = sheet("touching", FontHand(), np.random.default_rng(0), height=40)
    assert read_image(picture, shipped).text.count(" ") == text.count(" ")


@pytest.mark.parametrize("text", ["MINI KIT", "tall hello", "jail fiji", "I like hills"])
def test_a_plain_stroke_is_read_by_its_dot_and_its_neighbours(shipped, text):
    assert read(typeset(f"{text}\n{text}"), shipped).text.splitlines()[0] == text


def test_a_letter_with_an_umlaut_has_one_box_that_holds_its_dots(shipped):
    picture, _ = sheet("plain", FontHand(), np.random.default_rng(1), lines=["söön"], height=60)
    reading = read_image(picture, shipped)
    heights = [bottom - top for _, top, _, bottom in (letter.box for letter in reading.letters)]
    assert reading.text == "soon" and min(heights[1:3]) > 1.15 * max(heights[0], heights[3])


def test_the_shipped_model_tells_clutter_from_letters(shipped):
    labels = np.r_[np.arange(104) % CLUTTER, [CLUTTER] * 104]
    _, clutter = judge(shipped, Hand(np.random.default_rng(7)).crops(labels, shipped.image_shape))
    assert np.mean(clutter[:104] > 0.5) < 0.03 and np.mean(clutter[104:] > 0.5) > 0.85


def test_stems_that_stand_on_a_long_rule_are_not_taken_for_the_teeth_of_a_comb(shipped):
    picture, text = sheet("ruled", FontHand(), np.random.default_rng(7), rows=2, columns=32, height=34)
    assert mistakes(read_image(picture, shipped).text.lower(), text) <= 1

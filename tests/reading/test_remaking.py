"""The practice lines, from drawn characters alone, since fonts and scans are not part of the project."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.reading.alphabet import CHARACTERS, CLASSES
from tensorlite.reading.practice import definitions
from tensorlite.reading.remaking import glyphs, recipe
from tensorlite.reading.remaking.composing import SOURCES, Composer
from tensorlite.reading.remaking.texts import Author
from tensorlite.reading.spotting import line_reader
from tensorlite.segmentation.strips import STRIDE


@pytest.fixture(scope="module")
def strips():
    rng, usual, forms = np.random.default_rng(0), *map(definitions, ("letters.toml", "forms.toml"))
    ways = {name: ["0,0 9,9; 9,0 0,9; 0,4 9,4"] for name in CHARACTERS} | forms["characters"]
    ways |= {name.upper(): own[:1] for name, own in usual.items()} | {name: own[-1:] for name, own in usual.items()}
    hand = glyphs.placed({name: [glyphs._drawing(own[0], rng)] for name, own in ways.items()})
    accents = [glyphs._drawing(forms["accents"][0], rng)]
    composer = Composer(
        {name: [hand] for name in SOURCES}, accents, Author({f"word{'s' * (n % 3)}": 1 for n in range(3)})
    )
    return [np.array(each) for each in zip(*(composer.strip(rng) for _ in range(16)), strict=True)]


def test_each_label_stands_on_ink_and_in_its_texts_order(strips):
    for image, frames, text, length in zip(*strips, strict=True):
        places = np.flatnonzero(frames > 0)
        spelt = iter(text[:length])
        assert all(label in spelt for label in frames[places]) and len(places) >= 0.9 * np.sum(text > 1)
        assert all(image[0, :, max(0, STRIDE * (at - 1)) : STRIDE * (at + 2)].any() for at in places)
        assert CLASSES[text[0]] != " " and not text[length:].any()


def test_the_shipped_weights_fit_the_recipes_lines_and_no_others(strips):
    images, *targets = strips
    logits = tl.tensor(np.concatenate([line_reader().logits(image[None]) for image in images]))
    right, wrong = (recipe.loss(each, [*map(tl.tensor, targets)]).item() for each in (logits, logits.roll(1, 0)))
    assert right < 0.25 * wrong

"""Reading with the shipped weights."""

import string

import numpy as np
import pytest
from PIL import Image

from tensorlite import datasets
from tensorlite.datasets import Dataset, Split
from tensorlite.reading import read_image, transposition_warning
from tests.reading.pages import accuracies


def test_a_phone_photo_of_eleven_letters_is_read(real_file, shipped):
    letters = read_image(real_file("fixtures/photos/a-to-k.jpg"), shipped).letters
    assert len(letters) == 11
    assert sum(letter.text == wanted for letter, wanted in zip(letters, "abcdefghijk", strict=True)) >= 9


@pytest.mark.slow
def test_pages_of_validation_letters_are_read_within_three_points_of_the_letters_alone(real_file, shipped, tmp_path):
    train = datasets.load(real_file("data/emnist")).train
    direct, pages = accuracies(shipped, train.images[-650:], train.labels[-650:], tmp_path / "page.jpg")
    assert direct > 0.9
    assert pages >= direct - 0.03


def test_pages_of_synthetic_letters_are_read_nearly_as_well_as_the_letters_alone(drawn, shipped, tmp_path):
    direct, pages = accuracies(shipped, *drawn, tmp_path / "page.jpg")
    assert direct > 0.7
    assert pages >= direct - 0.05


@pytest.mark.parametrize("dark_ink", [False, True])
def test_a_data_sets_own_image_is_read_as_the_model_reads_it(drawn, shipped, tmp_path, dark_ink):
    images, texts = drawn[0][:12], []
    for image in images:
        Image.fromarray(255 - image[0] if dark_ink else image[0]).save(tmp_path / "letter.png")
        texts.append(read_image(tmp_path / "letter.png", shipped).text.lower())
    assert np.sum(np.array(texts) == shipped.predict(images)) >= 11


def dataset(images, labels, classes=string.ascii_lowercase):
    return Dataset("made", "made", Split(images, labels), Split(images, labels), tuple(classes))


@pytest.mark.parametrize("classes", [string.ascii_lowercase, string.ascii_uppercase])
@pytest.mark.parametrize(
    "change", [lambda images: images, lambda images: 255 - images, lambda images: images.repeat(2, 2).repeat(2, 3)]
)
def test_only_transposed_letters_get_a_warning(drawn, change, classes):
    images, labels = change(drawn[0][:60]), drawn[1][:60]
    assert transposition_warning(dataset(images, labels, classes)) is None
    assert "look transposed" in transposition_warning(dataset(images.swapaxes(2, 3), labels, classes))


def test_classes_that_are_not_letters_get_no_warning(drawn):
    assert transposition_warning(dataset(drawn[0].swapaxes(2, 3), drawn[1], map(str, range(26)))) is None

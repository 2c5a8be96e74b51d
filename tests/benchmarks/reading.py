"""Reading with the shipped weights: real pictures and harsh generated pages, what `unsure` is worth, and the time.

$TENSORLITE_HANDWRITING names the folder of real pictures; `tests/reading/real.py` has its form. The generated pages are
in hands that nothing was trained on: EMNIST's test letters, and the fonts of `tests/reading/hands.py`.
"""

import difflib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from tensorlite import datasets
from tensorlite.inference.predictor import load
from tensorlite.reading import read_image
from tests.benchmarks.timing import interleaved, seconds
from tests.reading.hands import SampledHand, held_fonts
from tests.reading.pages import compose, mistakes, photograph
from tests.reading.real import counts, scores, texts_in
from tests.reading.sheets import collection, sheet

SAMPLED_PAGES = 5  # of each kind, beside one in each font
BANDS = (0, 0.5, 0.8, 0.95, 1.01)


def real_pictures(predictor, folder):
    pages = [(read_image(path, predictor), text) for path, text in texts_in(folder).items()]
    for kind, total in sorted(scores((reading.text, text) for reading, text in pages).items()):
        shares = [1 - total[name] / total["characters"] for name in ("wrong", "wrong_with_case")]
        print(f"{kind:<10} {total['pictures']} pictures, {total['characters']:,} letters and digits:", end=" ")
        print(f"{shares[0]:.1%}, with case {shares[1]:.1%};", end=" ")
        print(f"{1 - total['wrong_digits'] / max(1, total['digits']):.1%} of {total['digits']} digits")
    judged = []
    for reading, text in pages:
        matcher = difflib.SequenceMatcher(None, "".join(text.split()), [each.text for each in reading.letters], False)
        for change, _, _, start, stop in matcher.get_opcodes():
            judged += [(each.guesses[0][1], change == "equal") for each in reading.letters[start:stop]]
    said, right = np.array(judged).T
    for low, high in pairwise(BANDS):
        band = (said >= low) & (said < high)
        print(f"probability from {low:.0%}: {band.sum():,} characters, {said[band].mean():.1%} said,", end=" ")
        print(f"{right[band].mean():.1%} right")


def harsh_pages(predictor, test):
    """Of random letters, whose case is not scored."""
    hands = held_fonts() + [SampledHand(test.images, test.labels)] * SAMPLED_PAGES
    letters, wrong = Counter(), Counter()
    for kind, picture, text in collection(hands, seed=1):
        total = counts(read_image(picture, predictor).text, text)
        letters[kind] += total["characters"]
        wrong[kind] += total["wrong"]
    for kind, count in letters.items():
        print(f"{kind:<10} {1 - wrong[kind] / count:.1%} of {count} letters")
    print(f"{'all':<10} {1 - wrong.total() / letters.total():.1%} of {letters.total():,}")


def large_photos(predictor, test, classes, rounds=5):
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(test))[:200]
    page = compose(test.images[rows, 0], [classes[label] for label in test.labels[rows]], rng, side=110, columns=20)
    ink = Image.new("L", (4000, 3000))
    ink.paste(page.ink, (0, 300))
    squared, text = sheet("squared", SampledHand(test.images, test.labels), rng, rows=10, columns=24, height=60)
    pages = {
        "plain": (photograph(ink.rotate(3, Image.Resampling.BICUBIC), rng), page.text),
        "squared": (
            squared.resize([round(side * (12e6 / np.prod(squared.size)) ** 0.5) for side in squared.size]),
            text,
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}  # as pip installs it
        for kind, (picture, text) in pages.items():
            picture.save(path := Path(folder, "page.jpg"), quality=90)
            reading, command = read_image(path, predictor), [sys.executable, "-m", "tensorlite", "predict", str(path)]

            def whole(command=command):
                return seconds(lambda: subprocess.run(command, check=True, capture_output=True, env=cached))

            print(
                f"12 megapixels, {kind}: {len(reading.letters)} letters, {mistakes(reading.text.lower(), text)} wrong,",
                end=" ",
            )
            print(f"{interleaved({kind: whole}, rounds)[kind]:.2f} s for the whole command")


def run() -> None:
    predictor, dataset = load(None), datasets.load(None)
    print(f"{dataset.name}: {predictor.evaluate(dataset).accuracy:.2%} of the test split")
    if folder := os.environ.get("TENSORLITE_HANDWRITING"):
        real_pictures(predictor, Path(folder))
    harsh_pages(predictor, dataset.test)
    large_photos(predictor, dataset.test, dataset.classes)

"""Reading pages with the shipped weights: accuracy beside that on the letters alone, and the time for a large photo."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tensorlite import datasets
from tensorlite.reading import read_image
from tensorlite.training.predictor import load
from tests.benchmarks.timing import interleaved, seconds
from tests.reading.pages import accuracies, compose, mistakes, photograph


def run(count=2600, rounds=3) -> None:
    predictor, dataset, rng = load(None), datasets.load(None), np.random.default_rng(0)
    rows = rng.permutation(len(dataset.test))[:count]  # the shipped model has trained on all the others
    images, labels = dataset.test.images[rows], dataset.test.labels[rows]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "page.jpg")
        direct, pages = accuracies(predictor, images, labels, path)
        print(f"{dataset.name}, {count:,} test letters: {direct:.2%} directly, {pages:.2%} from pages")
        print(f"pages minus direct: {100 * (pages - direct):+.2f} points")

        page = compose(images[:200, 0], [dataset.classes[label] for label in labels[:200]], rng, side=110, columns=20)
        ink = Image.new("L", (4000, 3000))
        ink.paste(page.ink, (0, 300))
        photograph(ink.rotate(3, Image.Resampling.BICUBIC), rng).save(path, quality=90)
        reading = read_image(path, predictor)
        command = [sys.executable, "-m", "tensorlite", "predict", str(path)]
        times = interleaved(
            {
                "read_image": lambda: seconds(lambda: read_image(path, predictor)),
                "the whole command": lambda: seconds(lambda: subprocess.run(command, check=True, capture_output=True)),
            },
            rounds,
        )
    print(f"a 12-megapixel photo: {len(reading.letters)} letters found, {mistakes(reading.text, page.text)} wrong")
    for name, taken in times.items():
        print(f"  {name}: {taken:.2f} s")

"""What one sheet of a held-apart hand teaches: new pages in that hand before and after, and EMNIST after."""

import string
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorlite as tl
from tensorlite.reading import read_image
from tests.benchmarks.steps import emnist
from tests.benchmarks.timing import seconds
from tests.reading.hands import held_fonts
from tests.reading.real import counts
from tests.reading.sheets import sheet

KINDS = ("plain", "plain", "capitals", "pencil", "ruled", "squared", "creases", "edges")


def lesson(hand, folder, rng):
    """Teach the alphabet, once in each case that the hand has. Return the state, and the command's seconds."""
    alphabet = string.ascii_lowercase * ("a" in hand.cases) + string.ascii_uppercase * ("A" in hand.cases)
    picture, text = sheet("plain", hand, rng, lines=[alphabet[at : at + 13] for at in range(0, len(alphabet), 13)])
    picture.save(photo := folder / "sheet.jpg", quality=90)
    command = [sys.executable, "-m", "tensorlite", "teach", photo, "--text", text, "--skip-unpaired"]
    command += ["--to", state := folder / "mine.safetensors"]
    return state, seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def run(hands=None, seed=2) -> None:
    shipped, data, totals = tl.load(), emnist(), np.zeros(3)
    for number, hand in enumerate(hands or held_fonts()):
        rng = np.random.default_rng([seed, number])
        with tempfile.TemporaryDirectory() as folder:
            state, taken = lesson(hand, Path(folder), rng)
            taught = tl.load(state)
        pages = [sheet(kind, hand, rng) for kind in KINDS]
        wrong = [
            sum(counts(read_image(page, each).text, text)["wrong"] for page, text in pages)
            for each in (shipped, taught)
        ]
        count = sum(len("".join(text.split())) for _, text in pages)
        totals += [*wrong, count]
        print(f"{hand.font.getname()[0]:<20} {1 - wrong[0] / count:.1%} → {1 - wrong[1] / count:.1%}", end=" ")
        print(f"of {count} letters, in {taken:.0f} s; EMNIST then {taught.evaluate(data).accuracy:.2%}", flush=True)
    print(f"{'all':<20} {1 - totals[0] / totals[2]:.1%} → {1 - totals[1] / totals[2]:.1%} of {totals[2]:,.0f}")

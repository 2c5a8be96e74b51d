"""The recipe of the line network's weights, which `bin/remake-reader` runs."""

import multiprocessing
from pathlib import Path
from typing import Any

import numpy as np
import typer

from tensorlite import datasets
from tensorlite.autograd import Tensor
from tensorlite.inference.predictor import load
from tensorlite.nn import functional as F
from tensorlite.random import generator
from tensorlite.reading.language import SEQUENCES, letter_sequences
from tensorlite.reading.network import LineNetwork
from tensorlite.reading.practice import definitions
from tensorlite.reading.remaking import glyphs
from tensorlite.reading.remaking.composing import Composer
from tensorlite.reading.remaking.texts import Author, english_words
from tensorlite.store.state import State, save_state
from tensorlite.training.fit import fit
from tensorlite.training.start.saved_data import RESCALED

CHUNK, HELD_OUT = 1000, 640  # strips that one generator makes; and those that are only scored
SETTINGS: dict[str, Any] = {"optimizer": "muon", "lr": 0.015, "momentum": 0.9, "schedule": "triangular", "epochs": 2}
SETTINGS |= {"batch_size": 32, "average_weights": 0.995, "normalise": "fixed", "eval_every": 2000}
PLACING = 0.3  # the weight of the loss that keeps each answer at its character's middle, where boxes need it


def remake(letters: str, digits: str, fonts: Path, file: Path, strips: int = 220_000, out: Path = Path("runs")) -> None:
    """Train on lines composed from EMNIST's LETTERS, MNIST's DIGITS and the FONTS, and write the weights to FILE."""
    images, targets = compose(composer(fonts, letters, digits), strips)
    data = [(images[part], tuple(each[part] for each in targets)) for part in np.s_[HELD_OUT:, :HELD_OUT]]
    result = fit(LineNetwork(), tuple(data), loss=loss, out=out, **SETTINGS)
    assert result
    weights = {name: np.asarray(value) for name, value in load(result.state, LineNetwork()).model.state_dict().items()}
    save_state(file, State(weights, {SEQUENCES: letter_sequences(english_words())}, preprocessing=RESCALED))


def composer(fonts: Path, letters: str, digits: str) -> Composer:
    rng, hands = generator(0, "glyphs", 0), glyphs.from_fonts(fonts)
    cases = glyphs.case_model([hand for own in hands.values() for hand in own], rng)
    emnist, mnist = datasets.load(letters), datasets.load(digits)
    scans = glyphs.by_case(glyphs.scanned(emnist.train, emnist.classes), cases)
    scans |= glyphs.scanned(mnist.train, mnist.classes)
    usual, forms = definitions("letters.toml"), definitions("forms.toml")
    drawings = glyphs.by_case(glyphs.drawn({name: usual[name] + forms["letters"][name] for name in usual}, rng), cases)
    for name, more in glyphs.drawn(forms["characters"], rng).items():
        drawings[name] = drawings.get(name, []) + more
    hands |= {"scanned": [glyphs.placed(scans)], "drawn": [glyphs.placed(drawings)]}
    return Composer(hands, glyphs.drawn({"": forms["accents"]}, rng)[""], Author(english_words()))


def compose(writer: Composer, count: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    with multiprocessing.get_context("spawn").Pool(initializer=_keep, initargs=[writer]) as pool:
        images, *targets = map(np.concatenate, zip(*pool.map(_chunk, range(-(-count // CHUNK)), 1), strict=True))
    return images, tuple(targets)


_writers: list[Composer] = []  # a process's one


def _keep(writer: Composer) -> None:
    _writers.append(writer)


def _chunk(number: int) -> list[np.ndarray]:
    rng = generator(0, "strips", number)
    return [np.array(each) for each in zip(*(_writers[0].strip(rng) for _ in range(CHUNK)), strict=True)]


def loss(logits: Tensor, targets: Any) -> Tensor:
    """For each frame."""
    (frames, texts, lengths), chances = targets, F.log_softmax(logits, 2)
    times = np.full(len(logits), logits.shape[1])
    spelling = F.ctc_loss(chances.transpose(0, 1), texts, times, lengths, reduction="sum", zero_infinity=True)
    placing = F.nll_loss(chances.flatten(0, 1), frames.flatten(), reduction="sum")
    return (spelling + PLACING * placing) / frames.numel()


if __name__ == "__main__":
    typer.run(remake)

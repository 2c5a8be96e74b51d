"""Teaching a letter model one person's hand, from photos and what they say."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tensorlite.datasets.formats.picture_files import open_any
from tensorlite.errors import DataError, UsageError
from tensorlite.random import generator
from tensorlite.reading.alignment import PLAUSIBLE, FoundLetter, Pairing, pair, symbols_of
from tensorlite.reading.alphabet import STOPS, base_letter
from tensorlite.reading.judging import judge, knows_clutter
from tensorlite.reading.reader import PictureSource, preparation_for_reading, read_image
from tensorlite.segmentation.page import Cutting
from tensorlite.shell import command
from tensorlite.store.keeping import keep_copy
from tensorlite.store.state import State, save_state

if TYPE_CHECKING:
    from tensorlite.inference.predictor import Predictor

CROPS, LABELS = "taught/crops", "taught/labels"  # a taught state keeps its letters, for the next lesson to rehearse
STEPS, BATCH, OWN_SHARE, RATE, HASTE = 200, 64, 0.3, 0.0002, 100
MOST_MISMATCHES = 10  # that are listed


@dataclass(frozen=True)
class Lesson:
    """What `teach` did."""

    state: Path
    letters: int  # that were paired with the text
    added: tuple[str, ...]  # the new classes
    right_before: int  # how many of the letters the model read correctly, by their shapes alone
    right_after: int
    skipped: tuple[str, ...]  # where the counts differed
    earlier: Path | None  # the copy of the state that was replaced


def teach(
    photos: PictureSource | Sequence[PictureSource],
    text: str | Sequence[str],
    to: str | Path,
    *,
    state: int | str | Path | None = None,
    model: str | Path | None = None,
    skip_unpaired: bool = False,
    steps: int = STEPS,
    threads: int | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> Lesson:
    """Fine-tune `state`, by default the shipped weights, on the letters in `photos`, and write the result `to` a file.

    `text` is what they say: one text for all of them in order, one that each of them shows, or a text for each.
    Where a photo has more or fewer letters than its text, a DataError says so, unless `skip_unpaired`.
    """
    from tensorlite.inference.predictor import load  # late: it imports Numba

    base, to = load(state, model, threads), Path(to).expanduser()
    if steps < 1:
        raise UsageError(f"--steps must be at least 1, not {steps}")
    if preparation_for_reading(base).whole:
        raise UsageError(
            f"{base.state.path} takes pictures whole; fine-tune it with `{command('train', '--weights-only')}`"
        )
    _check_target(to, base.state)
    photos = list(photos) if isinstance(photos, Sequence) and not isinstance(photos, str) else [photos]
    pairs, skipped = _pairs(photos, [text] if isinstance(text, str) else list(text), base, skip_unpaired)
    names = [name for _, name in pairs]
    added = tuple(name for name in dict.fromkeys(names) if name not in base.classes)
    crops = np.stack([each.crop if base_letter(name) == name else each.accented for each, name in pairs])
    for mismatch in skipped:
        notify(f"Skipped: {mismatch}")
    notify(f"Learning from {len(pairs):,} letters." + f" New classes: {' '.join(added)}" * bool(added))
    taught = learn(base, crops, names, model=model, steps=steps, threads=threads)
    _check_target(to, base.state)
    earlier = keep_copy(to, f"{to.stem}-before") if to.exists() else None
    save_state(to, taught)
    before, after = (sum(np.equal(each.predict(crops), names).tolist()) for each in (base, load(to, model, threads)))
    return Lesson(to, len(pairs), added, before, after, tuple(skipped), earlier)


def learn(
    base: "Predictor",
    crops: np.ndarray,
    names: Sequence[str],
    *,
    model: str | Path | None = None,
    steps: int = STEPS,
    threads: int | None = None,
) -> State:
    """Train on these crops and those of earlier lessons, among made-up ones on which the base's answers are to stay."""
    from tensorlite.reading.practice import CLUTTER, Hand
    from tensorlite.reading.tuning import tune

    classes, rng = list(dict.fromkeys([*base.classes, *names])), generator(0, "teaching", len(crops))
    crops, labels = _with_earlier(base.state, crops, np.array([classes.index(name) for name in names]))
    writer = Hand(rng, accents=all(base_letter(name) == name for name in classes))
    made = writer.crops(np.arange(steps * BATCH // 4) % (CLUTTER + 3), base.image_shape)
    made = np.concatenate([made, writer.signs(classes, len(made) // 8, base.image_shape)])  # or a new class takes them
    chances, clutter = judge(base, made)
    width = len(classes) + knows_clutter(base)
    kept = np.zeros((len(made), width), np.float32)
    kept[:, -1] = clutter
    kept[:, : len(base.classes)] = chances * (1 - clutter[:, None])
    weights = np.bincount(labels)[labels] ** -0.5  # so that the e's of a sentence do not drown its one q
    rows = rng.choice(len(crops), round(len(made) * OWN_SHARE / (1 - OWN_SHARE)), p=weights / weights.sum())
    inputs, targets = np.concatenate([made, crops[rows]]), np.vstack([kept, np.eye(width, dtype="f")[labels[rows]]])
    settings = {"optimizer": "adam", "lr": RATE, "schedule": "one-cycle:pct_start=0.15", "batch_size": BATCH}
    settings |= {"augment": "affine+elastic+stroke", "steps": steps, "epochs": 0, "threads": threads, "quiet": True}
    with tempfile.TemporaryDirectory() as out:
        state = tune(base, classes, inputs, targets, model=model, haste=HASTE, out=out, **settings)
    return replace(state, extras={CROPS: crops, LABELS: labels})


def _with_earlier(state: State, crops: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A crop that is taught again has its new label."""
    now, earlier = {crop.tobytes() for crop in crops}, state.extras.get(CROPS, crops[:0])
    rows = [row for row, crop in enumerate(earlier) if crop.tobytes() not in now]
    return np.concatenate([earlier[rows], crops]), np.concatenate([state.extras.get(LABELS, labels)[rows], labels])


def _check_target(to: Path, state: State) -> None:
    """Only a taught state that is being taught more may be replaced."""
    if to.suffix.lower() != ".safetensors":
        raise UsageError(f"--to writes a state, so end its name with .safetensors, unlike {to}")
    if to.exists() and not (CROPS in state.extras and state.path and to.samefile(state.path)):
        raise UsageError(
            f"{to} exists already; choose another name or, if `teach` wrote it, add to it with --state {to}"
        )
    if (
        not os.access(folder := next(each for each in to.absolute().parents if each.exists()), os.W_OK)
        or folder.is_file()
    ):
        raise UsageError(f"cannot write {to}: {folder} is not a folder that you may write in; choose another")


def _pairs(
    photos: list[PictureSource], texts: list[str], base: "Predictor", skip_unpaired: bool
) -> tuple[list[tuple[FoundLetter, str]], list[str]]:
    if not photos or len(texts) not in (1, len(photos)):
        raise UsageError(f"there are {len(photos)} photos and {len(texts)} texts; give one text, or one for each photo")
    symbols = [symbols_of(text, base.classes) for text in texts]
    views = [_views(photo, number, base) for number, photo in enumerate(photos, 1)]

    def best(photos: list[list[list[FoundLetter]]], text: int) -> Pairing:
        ways = ([each for photo in photos for each in photo[way]] for way in range(2))
        return min((pair(found, symbols[text], base.classes) for found in ways), key=lambda each: each.cost)

    choices = [[best([photo], at % len(texts)) for at, photo in enumerate(views)]]
    if len(texts) < len(photos):
        choices.append([best(views, 0)])
    pairings = min(choices, key=lambda choice: sum(each.cost for each in choice))
    pairs = [each for pairing in pairings for each in pairing.pairs]
    mismatches = [each for pairing in pairings for each in pairing.mismatches]
    if mismatches and not (skip_unpaired and pairs):
        listed = "".join(f"\n  {each}" for each in mismatches[:MOST_MISMATCHES]) + "\n  …" * (
            len(mismatches) > MOST_MISMATCHES
        )
        raise DataError(
            f"the photos and the text do not have the same number of letters:{listed}\nCorrect the text, or write the "
            f"letters further apart. `{command('predict', '--annotate')}` shows what is found, "
            "and --skip-unpaired learns the rest"
        )
    for pairing in pairings:
        known = [each.chances[base.classes.index(name)] for each, name in pairing.pairs if name in base.classes]
        if len(known) >= 8 and (alike := sum(chance > PLAUSIBLE for chance in known)) < len(known) / 4:
            raise DataError(
                f"only {alike} of {len(known)} letters in {pairing.pairs[0][0].photo} look at all like "
                "those of the text; check the text, the order of the photos, and that they are upright"
            )
    return pairs, mismatches


def _views(photo: PictureSource, number: int, base: "Predictor") -> list[list[FoundLetter]]:
    """The letters as they are read, and as the gaps alone part them: reading may cut what it never saw."""
    name, picture = f"photo {number}" if isinstance(photo, Image.Image) else str(photo), open_any(photo)

    def found(cuttings: Sequence[Cutting], accented: Sequence[np.ndarray | None]) -> list[FoundLetter]:
        if not cuttings:
            return []
        rows, lines = judge(base, np.stack([each.image for each in cuttings]))[0], [0, *(c.line for c in cuttings)]
        return [
            FoundLetter(image, image if dotted is None else dotted, chances, name, line, box, line != previous)
            for (image, box, line, _), dotted, chances, previous in zip(cuttings, accented, rows, lines, strict=False)
        ]

    letters = [each for each in read_image(picture, base).letters if each.text not in STOPS]
    parted = preparation_for_reading(base).cut(picture)
    views = [
        found([Cutting(each.image, each.box, each.line) for each in letters], [each.accented for each in letters]),
        found(parted, [None] * len(parted)),
    ]
    if not any(views):
        raise DataError(f"found no letters in {name}: it is blank, or the writing is too faint or too small")
    return views

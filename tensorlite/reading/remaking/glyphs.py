"""Characters to compose lines from. Fonts, scans and drawings all become the same thing: the middle of a pen's track.

A glyph is an (n, 2) array of x and y, with y running down. Its baseline is at 0, and a capital's top at -1.
"""

import string
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from tensorlite.datasets import Split
from tensorlite.datasets.synthetic import pen_path
from tensorlite.inference.predictor import Predictor
from tensorlite.inference.predictor import load as load_predictor
from tensorlite.reading.alphabet import CHARACTERS
from tensorlite.reading.practice import definitions
from tensorlite.segmentation.strips import paint
from tensorlite.training.fit import fit

Hand = dict[str, list[np.ndarray]]  # the glyphs of each character that it has

X_HEIGHT, DESCENT = 0.55, 0.45
POINTS = 48  # along a capital's height
ZONES = dict.fromkeys("acemnorsuvwxz", (X_HEIGHT, 0.0)) | dict.fromkeys("gpqy", (X_HEIGHT, DESCENT))
ZONES |= {"i": (0.9, 0.0), "j": (0.9, DESCENT), "t": (0.92, 0.0), "Q": (1.0, 0.1)}  # how high and how low they reach
ALIKE = "copsuvwxz"  # their capitals differ only in size and place
DRAWINGS = 60  # of each way to write
THIN_SHARE = 0.7  # of the scans of each class; the boldest have lost their loops


def from_fonts(folder: Path) -> dict[str, list[Hand]]:
    """By the kinds of data/fonts.toml. `folder` is where npm installed them."""
    return {
        kind: [_from_font(folder, package.partition("@")[0], kind) for package in packages]
        for kind, packages in definitions("fonts.toml").items()
    }


def _from_font(folder: Path, name: str, kind: str) -> Hand:
    font = ImageFont.truetype(folder / f"node_modules/@fontsource/{name}/files/{name}-latin-400-normal.woff2", 140)

    def track(character: str) -> np.ndarray:
        ImageDraw.Draw(picture := Image.new("L", (360, 400))).text((100, 240), character, 255, font, anchor="ls")
        return _track(np.asarray(picture) > 110)

    missing = track("\u4dc0")
    tracks = {each: found for each in CHARACTERS if len(found := track(each)) and not np.array_equal(found, missing)}

    def level(characters: str, edge: Any) -> float:
        return float(np.median([edge(tracks[each][:, 1]) for each in characters]))

    base, small, tall = level("acemnorsuvwxz", max), level("acemnorsuvwxz", min), level("bdhkl", min)
    low, foot, capital = level("gpqy", max), level("ABDEHKMNR", max), level("ABDEHKMNR", min)
    hand: Hand = {}
    for character, points in tracks.items():
        if character.islower() and kind != "capitals":
            levels = [2 * tall - small, tall, small, base, low, 2 * low - base]
            y = np.interp(points[:, 1], levels, [X_HEIGHT - 2, -1, -X_HEIGHT, 0, DESCENT, 2 * DESCENT])
            glyph = np.column_stack([points[:, 0] * X_HEIGHT / (base - small), y])
        else:
            glyph = (points - [0, foot]) / (foot - capital)
        unwanted = {"capitals": character.islower(), "joined": character.isupper()}.get(kind)  # those are ornaments
        if not unwanted:
            hand[character] = [_fitted(glyph, character) if character.isdigit() else _thinned(glyph)]
    return hand


def _track(ink: np.ndarray) -> np.ndarray:
    from skimage.morphology import skeletonize  # of the extra "remake"

    return np.argwhere(skeletonize(ink))[:, ::-1].astype(float)


def _thinned(glyph: np.ndarray) -> np.ndarray:
    """With no more points than it needs, and its left edge at 0."""
    cells = (glyph * POINTS).round() @ [1, 1000]
    return (glyph[np.unique(cells, return_index=True)[1]] - [glyph[:, 0].min(), 0]).astype(np.float32)


def _fitted(points: np.ndarray, character: str) -> np.ndarray:
    """Scaled to the heights between which the character stands."""
    (high, low), (width, height) = ZONES.get(character, (1.0, 0.0)), np.ptp(points, axis=0) + 1e-6
    scale = (high + low) / height
    return _thinned((points - points.min(axis=0)) * [min(scale, 1.25 / width), scale] - [0, high])


def scanned(split: Split, classes: tuple[str, ...]) -> Hand:
    """In the scans' own pixels. The case of the letters is still to be found."""
    hand: Hand = {}
    for label, name in enumerate(classes):
        images = split.images[split.labels == label, 0]
        images = images[np.argsort(images.sum(axis=(1, 2)), kind="stable")[: round(THIN_SHARE * len(images))]]
        large = (np.asarray(Image.fromarray(image).resize((84, 84), Image.Resampling.BICUBIC)) for image in images)
        hand[name] = [track for each in large if len(track := _track(ndimage.gaussian_filter(each, 1) > 130)) > 20]
    return hand


def drawn(ways: dict[str, list[str]], rng: np.random.Generator) -> Hand:
    return {name: [_drawing(way, rng) for way in own for _ in range(DRAWINGS)] for name, own in ways.items()}


def _drawing(way: str, rng: np.random.Generator) -> np.ndarray:
    """From a neat hand to a careless one."""
    points, joined = pen_path(way, 6, rng)
    path = points.mean(axis=0) + rng.uniform(0.3, 1.2) * (points[0] - points.mean(axis=0))
    path[:, 0] += 0.1 * path[:, 1]  # upright, since lines get their own slant
    starts = np.flatnonzero(joined)
    dense = path[starts] + np.linspace(0, 1, 16)[:, None, None] * (path[starts + 1] - path[starts])
    return np.asarray(dense.reshape(-1, 2))


def placed(hand: Hand) -> Hand:
    return {name: [_fitted(points, name) for points in glyphs] for name, glyphs in hand.items()}


def case_model(fonts: list[Hand], rng: np.random.Generator) -> Predictor:
    """EMNIST and the drawings do not say which case a letter is in. This learns it from fonts, which do."""
    known = [(hand[name][0], at) for hand in fonts for at, name in enumerate(string.ascii_letters) if name in hand] * 6
    crops = np.stack([_crop(glyph @ (np.eye(2) + rng.normal(0, 0.12, (2, 2)))) for glyph, _ in known])
    data = crops, np.array([label for _, label in known])
    with tempfile.TemporaryDirectory() as out:
        result = fit("quick", (data, (crops[:52], data[1][:52])), config="quick", epochs=3, out=out, quiet=True)
        assert result
        return load_predictor(result.state)


def _crop(points: np.ndarray) -> np.ndarray:
    low, high = points.min(axis=0), points.max(axis=0)
    centred = (points - (low + high) / 2) * 21 / (high - low).max()
    return paint(centred + np.array([14, 0]), np.full(len(points), 0.9), 28, 28)[None]


def by_case(hand: Hand, model: Predictor) -> Hand:
    """The letters, sorted into small ones and capitals, without those in doubt."""
    cased: Hand = {}
    for at, letter in enumerate(string.ascii_lowercase):
        logits = model.logits(np.stack([_crop(points) for points in hand[letter]]))
        for name, lead in (
            (letter, logits[:, at] - logits[:, at + 26]),
            (letter.upper(), logits[:, at + 26] - logits[:, at]),
        ):
            cased[name] = [
                points for points, ahead in zip(hand[letter], lead, strict=True) if ahead > 1.5 or letter in ALIKE
            ]
    return cased

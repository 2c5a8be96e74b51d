"""Crops to practise on: letters and clutter, written with a pen, spoilt as on a page, and cropped as a photo's are.

Ink here is a boolean picture, cut to its bounds, in which a letter is about `SIZE` pixels.
"""

import string
import tomllib
from collections.abc import Collection
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy import ndimage

from tensorlite.datasets.synthetic import pen_path
from tensorlite.segmentation.cropping import draw_letter
from tensorlite.segmentation.marks import Mark

LETTERS = string.ascii_lowercase
CLUTTER = len(LETTERS)  # the label of what is no letter, as are all higher ones
SIZE = 56
THINNEST, THICKEST = 0.035, 0.17  # pens, as shares of a letter's size
ACCENTED = "aeouncs"


def definitions(name: str) -> dict[str, Any]:
    """One of the TOML files in data/."""
    return tomllib.loads(resources.files("tensorlite.data").joinpath(name).read_text(encoding="utf-8"))


class Hand:
    """Makes up ink. With `scans`, (N, H, W) letters as light on black, and their `labels`, it copies those too."""

    def __init__(
        self, rng: np.random.Generator, scans: np.ndarray | None = None, labels: ArrayLike = (), accents: bool = True
    ) -> None:
        self.rng, self.scans, self.accented = rng, scans, ACCENTED * accents
        self.rows = [np.flatnonzero(np.equal(labels, label)) for label in range(len(LETTERS))]
        usual, self.forms = definitions("letters.toml"), definitions("forms.toml")
        self.ways = [usual[letter] + self.forms["letters"][letter] for letter in LETTERS]

    def crops(self, labels: np.ndarray, shape: tuple[int, ...], copied: float = 0.0) -> np.ndarray:
        """A crop for each label, uint8 (N, *shape). The share `copied` of the letters comes from the scans."""
        crops = np.empty((len(labels), *shape), np.uint8)
        for row, label in enumerate(labels):
            ink = self._clutter(copied) if label >= CLUTTER else self._spoilt(self._letter(label, copied), label)
            crops[row] = crop(ink, max(ink.shape) * self.rng.choice([1, self.rng.uniform(1, 1.7)]), shape)
        return crops

    def signs(self, known: Collection[str], count: int, shape: tuple[int, ...]) -> np.ndarray:
        """Crops of digits and signs other than those `known`."""
        drawn = self.forms["characters"]
        ways = [way for name, own in drawn.items() if not name.isalpha() and name not in known for way in own]
        inks = (self._written(self.rng.choice(ways), self._pen()) for _ in range(count * bool(ways)))
        return np.array([crop(ink, max(ink.shape), shape) for ink in inks], np.uint8).reshape(-1, *shape)

    def _pen(self) -> float:
        return float(SIZE * THINNEST * (THICKEST / THINNEST) ** self.rng.random())

    def _letter(self, label: int, copied: float, pen: float | None = None) -> np.ndarray:
        if self.scans is not None and self.rng.random() < copied:
            return self._copied(self.scans[self.rng.choice(self.rows[label])])
        return self._written(self.rng.choice(self.ways[label]), pen or self._pen())

    def _written(self, way: str, pen: float) -> np.ndarray:
        """From a neat hand to a careless one, with longer or shorter stems, and perhaps serifs, a tail or hooks."""
        rng = self.rng
        points, joined = pen_path(way, 6, rng)
        neat = points.mean(axis=0)
        points = neat + rng.uniform(0.25, 1.35) * (points[0] - neat)
        points[:, 0] += points[:, 1] * rng.uniform(0, 0.1)  # upright more often than Americans
        points -= points.min(axis=0)
        height, bulge = np.ptp(points[:, 1]) + 1e-6, rng.normal(0, 0.2)
        points[:, 1] += bulge * points[:, 1] * (1 - points[:, 1] / height)
        points *= (SIZE - pen) / points.max()
        strokes, flourish = _strokes(points, joined), rng.random()
        ends = [(stroke[end], stroke[end] - stroke[inner]) for stroke in strokes for end, inner in ((0, 2), (-1, -3))]
        if flourish < 0.1 and points[:, 0].max() > 0.45 * SIZE:  # on a narrow letter, serifs would make another
            serif = np.array([[-1, 0], [1, 0]]) * SIZE * rng.uniform(0.05, 0.11)
            strokes += [end + serif for end, (across, down) in ends if abs(down) > 1.5 * abs(across)]
        elif flourish < 0.25 and (points[-1] > 0.7 * points.max(axis=0)).all() and points[-1, 0] > 0.45 * SIZE:
            strokes.append(points[-1] + np.array([[0, 0], [0.4, 0.1], [1, -0.4]]) * SIZE * rng.uniform(0.15, 0.35))
        elif flourish > 0.75:  # where the pen lands or lifts
            strokes += [np.array([end, end + rng.normal(0, 0.06 * SIZE, 2)]) for end, _ in ends if rng.random() < 0.4]
        return _inked(strokes, pen, rng)

    def _copied(self, scan: np.ndarray) -> np.ndarray:
        """Enlarged, slanted and stretched, and in half the cases thinned to the ridge that a finer pen would leave."""
        rng, side = self.rng, round(1.6 * SIZE)
        matrix = (np.eye(2) + rng.normal(0, [[0.1, 0.13], [0.06, 0.06]])) * len(scan) / (1.25 * SIZE)
        offset = len(scan) / 2 - matrix.sum(axis=1) * side / 2
        placing = np.column_stack([matrix, offset]).ravel().tolist()
        grey = np.asarray(
            Image.fromarray(scan).transform((side, side), Image.Transform.AFFINE, placing, Image.Resampling.BICUBIC)
        )
        ink = grey > grey.max() * rng.uniform(0.35, 0.65)
        if rng.random() < 0.5:
            depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(ink), 1)
            ink &= depth > rng.uniform(0.5, 0.7) * ndimage.maximum_filter(depth, 5) + 0.2
        return _trimmed(ink)

    def _spoilt(self, ink: np.ndarray, label: int) -> np.ndarray:
        """With an accent, a piece of a rule or the gap that it leaves, a speck, a neighbour's stub or a dry pen."""
        rng, (height, width), margin = self.rng, ink.shape, SIZE // 2
        page, pen, harm = np.pad(ink, margin), _as_mark(ink).pen, rng.random()
        if LETTERS[label] in self.accented and rng.random() < (0.12 if LETTERS[label] in "aou" else 0.03):
            points, joined = pen_path(rng.choice(self.forms["accents"]), 1, rng)
            points = (points[0] - points[0].min(axis=0)) * [width / 9, SIZE / 28]
            accent = _inked(_strokes(points, joined), pen, rng)
            return _joined(accent.T, ink.T, -round(rng.uniform(0.08, 0.3) * SIZE), rng.normal(0, 4), touch=False).T
        row = margin + round(height * (rng.uniform(0.9, 1) if rng.random() < 0.6 else rng.random()))
        if harm < 0.06 and width > 0.4 * SIZE:  # a line would turn a narrow letter into t or L
            left, right = margin - rng.integers(-8, 10), margin + width + rng.integers(-8, 10)
            page[row : row + max(1, round(pen * rng.uniform(0.3, 0.7))), left:right] = True
        elif 0.06 <= harm < 0.12 and width > 0.4 * SIZE:
            cut = page if rng.random() < 0.7 else page.T
            cut[row : row + rng.integers(1, 4)] = False
        elif 0.12 <= harm < 0.15 and width > 0.4 * SIZE:
            y, x = margin + rng.integers(-8, [height + 8, width + 8])
            page[y : y + rng.integers(2, 5), x : x + rng.integers(2, 5)] = True
        elif 0.15 <= harm < 0.27 and width > 0.4 * SIZE:
            side, neighbour = rng.choice([1, -1]), self._written(rng.choice(self.ways[rng.integers(CLUTTER)]), pen)
            both = _joined(ink[:, ::side], neighbour, int(rng.integers(5)), rng.normal(0, 6), touch=True)
            page = both[:, : width + rng.integers(-4, 5)][:, ::side]
        elif harm > 0.75:
            grain = ndimage.gaussian_filter(rng.standard_normal(page.shape, np.float32), 1.5)
            page = ndimage.gaussian_filter(page.astype(np.float32), 1) * (1 + rng.uniform(0.5, 1.6) * grain) > 0.5
        return _trimmed(page) if page.sum() > 0.6 * ink.sum() else ink

    def _clutter(self, copied: float) -> np.ndarray:
        rng, kind, pen = self.rng, self.rng.random(), self._pen()
        if kind < 0.7:
            return self._run_together(copied, min(pen, 0.12 * SIZE))
        if kind < 0.87:
            return self._written(rng.choice(self.forms["clutter"]), min(pen, 0.12 * SIZE))
        if kind < 0.91:  # a scribble
            return self._written(" ".join(f"{x},{y}" for x, y in rng.uniform(0, 9, (rng.integers(12, 24), 2))), pen)
        shape = np.array([SIZE, rng.integers(SIZE // 2, SIZE)])[:: rng.choice([1, -1])]
        grain = ndimage.gaussian_filter(rng.standard_normal(shape), rng.uniform(1, 4))
        y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
        if kind < 0.94:  # the shadow in a punched hole; one that opens to the right would be a c
            return _trimmed((np.hypot(x, y) < 1) & (np.hypot(x + rng.uniform(0.6, 1.3), y - rng.normal(0, 0.5)) > 0.8))
        stain = grain / grain.std() - rng.uniform(0, 8) * (x * x + y * y)  # from dust to a blot
        return _trimmed(stain > np.quantile(stain, rng.uniform(0.4, 0.93)))

    def _run_together(self, copied: float, pen: float) -> np.ndarray:
        """Two or three letters side by side. Those that would look like one letter, as r and n do, are left out."""
        rng, word = self.rng, "rn"
        while word in ("rn", "vv", "uu", "nn", "rr") or (
            len(word) == 2 and set(word) & set("il") and rng.random() < 0.5
        ):
            word = "".join(rng.choice(list(LETTERS), 2 + (rng.random() < 0.15)))
        copied, small, parts = float(rng.random() < copied), rng.choice([1, rng.uniform(0.55, 0.8)]), []
        for letter in word:
            scale = rng.uniform(0.9, 1.1) * (small if letter in "acemnorsuvwxz" else 1)
            one = Image.fromarray(self._letter(LETTERS.index(letter), copied, pen / scale).astype(np.uint8) * 255)
            one = one.resize([max(1, round(side * scale)) for side in one.size], Image.Resampling.BILINEAR)
            drop = rng.normal(0, 3) + SIZE * (1 - small) * (letter in "gjpqy")
            parts.append((_trimmed(np.asarray(one) > 100), drop - one.height / 2))
        ink, level = parts[0]
        for part, middle in parts[1:]:
            ink = _joined(ink, part, int(rng.integers(-3, 5)), middle - level, touch=True)
        return ink


def crop(ink: np.ndarray, size: float, shape: tuple[int, ...]) -> np.ndarray:
    """What the network would get of this ink, on a page whose usual letter has `size` pixels."""
    return draw_letter(_as_mark(ink), size, 0.0, shape)


def _as_mark(ink: np.ndarray) -> Mark:
    return Mark(np.argwhere(ink)[:, ::-1], np.argwhere(ink & ~ndimage.binary_erosion(ink))[:, ::-1])


def _trimmed(ink: np.ndarray) -> np.ndarray:
    return np.asarray(ink[ndimage.find_objects(ink.view(np.uint8))[0]]) if ink.any() else np.ones((1, 1), bool)


def _strokes(points: np.ndarray, joined: np.ndarray) -> list[np.ndarray]:
    return np.split(points, np.flatnonzero(joined == 0)[:-1] + 1)


def _inked(strokes: list[np.ndarray], pen: float, rng: np.random.Generator) -> np.ndarray:
    """Strokes of points (n, 2), drawn with a round pen whose pressure varies. It works at twice the size."""
    strokes = [2 * (stroke + SIZE / 4) for stroke in strokes]
    page = Image.new("L", (round(max(stroke.max() for stroke in strokes)) + SIZE // 2,) * 2)
    draw = ImageDraw.Draw(page)
    for stroke in strokes:
        is_dot = len(stroke) > 3 and np.ptp(stroke, axis=0).max() < 0.2 * SIZE
        radius = pen * (rng.uniform(0.9, 1.6) if is_dot else rng.uniform(0.85, 1.15))
        draw.line(stroke.ravel().tolist(), 255, round(2 * radius))
        for point in stroke.tolist():
            draw.circle(point, radius - 0.5, 255)
    return _trimmed(np.asarray(page.reduce(2)) > 110)


def _joined(left: np.ndarray, right: np.ndarray, overlap: int, drop: float, touch: bool) -> np.ndarray:
    """Side by side, with the middle of `right` lower by `drop`. `overlap` counts from the bounds or the `touch`."""
    height = max(len(left), len(right)) + 2 * round(abs(drop)) + 2
    tops = (height - len(left)) // 2, (height - len(right)) // 2 + round(drop)
    left, right = (
        np.pad(ink, ((top, height - len(ink) - top), (0, 0))) for ink, top in zip((left, right), tops, strict=True)
    )
    if touch and (both := left.any(axis=1) & right.any(axis=1)).any():
        overlap += min((left[both, ::-1].argmax(axis=1) + right[both].argmax(axis=1)).min(), SIZE // 3)
    overlap = min(overlap, left.shape[1] - 3, right.shape[1] - 3)
    return _trimmed(
        np.pad(left, ((0, 0), (0, right.shape[1] - overlap))) | np.pad(right, ((0, 0), (left.shape[1] - overlap, 0)))
    )

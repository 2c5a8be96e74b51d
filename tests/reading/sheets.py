"""Harsh pages: hand-printing on the papers that people use, as a phone or a scanner sees them."""

import io
import string
import unicodedata
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from tests.reading.hands import add_dots

KINDS = ("plain", "capitals", "alphabet", "pencil", "ruled", "squared", "boxes", "edges", "creases", "touching")
KINDS += ("umlauts",)
INKS = np.array([(0.1, 0.1, 0.12), (0.15, 0.2, 0.55), (0.25, 0.25, 0.3), (0.7, 0.15, 0.15)])  # the light they let by
PRINTS = np.array([(1, 1, 1), (1, 0.85, 0.55), (0.9, 1, 0.7)])  # the light that black, blue and violet rules take


@dataclass
class Layout:
    height: float  # of a capital
    baselines: np.ndarray
    left: float
    pitch: float  # of boxes, or 0 for free writing
    size: tuple[int, int]


def sheet(kind, hand, rng, *, rows=3, columns=12, height=None, lines=None):
    """A picture of a page of that kind, and its text in plain small letters."""
    height = height or np.exp(rng.uniform(np.log(28), np.log(75)))
    lines = lines or _text(kind, hand.cases, rows, columns, rng)
    pitch = height * rng.uniform(1.3, 1.7) if kind == "boxes" else 0
    leading = pitch * rng.choice([1, 1.5]) if pitch else height * rng.uniform(1.7, 2.4)
    size = (round(height * (1.7 * max(map(len, lines)) + 4)), round(leading * len(lines) + 4 * height))
    layout = Layout(height, 3 * height + leading * np.arange(len(lines)), 2 * height, pitch, size)
    ink = _write(lines, hand, layout, kind == "touching", rng)
    if not pitch:
        ink = ink[:, : np.flatnonzero(ink.any(axis=0))[-1] + round(2 * height)]
        layout.size = ink.shape[::-1]
    if kind == "pencil":
        ink *= np.clip(rng.uniform(0.3, 0.5) * (1 + 0.25 * _waves(ink.shape, 2, rng)), 0, 1)
    ink *= np.clip(0.9 + 0.13 * _waves(ink.shape, height / 3, rng), 0, 1)  # the pen's pressure
    page = 1 - ink[..., None] * (1 - INKS[rng.integers(4) * (kind != "pencil")]).astype(np.float32)
    if kind in ("ruled", "squared", "boxes"):
        page *= 1 - _printed(kind, layout, len(lines[0]), rng)[..., None] * PRINTS[rng.integers(3)]
    if kind == "creases":
        page *= _creases(ink.shape, height, rng)[..., None]
    text = unicodedata.normalize("NFD", "\n".join(lines).lower()).replace("\u0308", "")
    return _photograph(page, height, kind == "edges", rng), text


def _text(kind, cases, rows, columns, rng):
    """Random letters, so that no knowledge of a language can help."""
    capitals = "a" not in cases or ("A" in cases and rng.random() < {"capitals": 1, "boxes": 0.7}.get(kind, 0.25))
    if kind == "alphabet":
        pairs = cases == "aA" and rng.random() < 0.5
        units = [each.upper() + each + " " if pairs else each for each in string.ascii_lowercase]
        lines = ["".join(units[start : start + 9 - 2 * pairs]).strip() for start in range(0, 26, 9 - 2 * pairs)]
        return [line.upper() if capitals and not pairs else line for line in lines]
    pool, lines = list(string.ascii_lowercase + "aeiou" + "äöü" * 4 * (kind == "umlauts")), []
    for _ in range(rows):
        words = ["".join(rng.choice(pool, rng.integers(2, 7))) for _ in range(columns)]
        words = [word.title() if "A" in cases and rng.random() < 0.2 else word for word in words]
        lines.append(" ".join(words)[:columns].strip())
    return [line.upper() for line in lines] if capitals else lines


def _write(lines, hand, layout, touching, rng):
    height, page = layout.height, np.zeros(layout.size[::-1], np.float32)
    x_height, pen = rng.uniform(0.48, 0.7), max(2, height * rng.uniform(0.04, 0.11))
    gap, untidiness = rng.uniform(0.08, 0.16) if touching else rng.uniform(0.12, 0.4), rng.uniform(0.03, 0.08)
    for line, baseline in zip(lines, layout.baselines, strict=True):
        x, drift, joined = layout.left, 0.0, True
        for column, letter in enumerate(line):
            if letter == " ":
                x, joined = x + (0.6 + gap) * height, True
                continue
            base = unicodedata.normalize("NFD", letter)[0]
            ink, rise = hand.write(base, height * np.exp(rng.normal(0, untidiness)), x_height, pen, rng)
            if base != letter:
                ink, rise = add_dots(ink, rise, 2, height, pen, rng)
            drift = 0.8 * drift + rng.normal(0, 0.5 * untidiness * height)
            top = max(0, round(baseline + drift - rise))
            if layout.pitch:
                x = layout.left + (column + 0.5 + rng.normal(0, 0.08)) * layout.pitch - ink.shape[1] / 2
            left, ink = round(x), ink[: len(page) - top, : page.shape[1] - round(x)] / np.float32(255)
            joined = touching and not joined and rng.random() < 0.45
            while joined and left > x - 0.5 * height and (_under(page, top, left, ink) * ink).sum() < pen:
                left -= 1
            np.maximum(under := _under(page, top, left, ink), ink, out=under)
            x = left + ink.shape[1] + gap * height * rng.uniform(0.6, 1.4)
    return page


def _under(page, top, left, ink):
    return page[top : top + ink.shape[0], left : left + ink.shape[1]]


def _printed(kind, layout, columns, rng):
    """How dark the printing is, from pale to as black as the pen."""
    height, (width, depth), lines = layout.height, layout.size, []
    leading = layout.baselines[1] - layout.baselines[0] if len(layout.baselines) > 1 else 2 * height
    style, first = rng.integers(4), layout.baselines[0] + rng.uniform(-0.03, 0.12) * height
    if kind == "boxes":  # a grid, separate boxes, a comb, or one frame for the line
        for bottom in layout.baselines + (layout.pitch - height) / 2 - 0.08 * height:
            top, edges = bottom - layout.pitch, layout.left + layout.pitch * np.arange(columns + 2)
            spans = [(x + 0.08 * layout.pitch, x + 0.92 * layout.pitch) for x in edges[:-1]]
            for left, right in spans if style == 1 else [(edges[0], edges[-1])]:
                roof = top + 0.1 * layout.pitch * (style == 1)
                lines.append([(left, roof), (left, bottom), (right, bottom), (right, roof), (left, roof)])
                lines[-1] = lines[-1][1:3] if style == 2 else lines[-1]
            lines += [[(x, bottom), (x, top + 0.3 * style * layout.pitch)] for x in edges if style in (0, 2)]
    else:
        step = leading / (rng.choice([2, 3]) if kind == "squared" else 2 if style == 0 else 1)
        lines = [[(0, y), (width, y)] for y in np.arange(first % step, depth, step)]
        uprights = np.arange(rng.uniform(0, step), width, step) if kind == "squared" else [1.7 * height] * (style % 2)
        lines += [[(x, 0), (x, depth)] for x in uprights]
        if kind == "ruled" and style == 2:  # a form's dotted lines
            lines = [[(x, y), (x + height / 12, y)] for (_, y), _ in lines for x in np.arange(0, width, height / 5)]
    picture, thickness = Image.new("L", (2 * width, 2 * depth)), max(2, round(height * rng.uniform(0.04, 0.11)))
    for line in lines:
        ImageDraw.Draw(picture).line([(2 * x, 2 * y) for x, y in line], 255, thickness)
    wear = np.clip(1 + 0.1 * _waves((depth, width), height / 2, rng), 0, 1.1)
    return np.asarray(picture.reduce(2), np.float32) / 255 * rng.uniform(0.3, 0.9) * wear


def _creases(shape, height, rng):
    """Folds, each a broken dark line with a shadow to one side, and the shadow of whoever holds the camera."""
    y, x = np.indices(shape, np.float32)
    light = np.ones(shape, np.float32)
    for fold, angle in enumerate([0, np.pi / 2, rng.uniform(0, np.pi), rng.uniform(0, np.pi)]):
        angle, (row, column) = angle + rng.normal(0, 0.04), rng.uniform(0.1, 0.9, 2) * shape
        away = (y - row) * np.cos(angle) + (x - column) * np.sin(angle) + 0.04 * height * _waves(shape, 2 * height, rng)
        if fold == 3:
            light *= 1 - rng.uniform(0, 0.25) * (1 + np.tanh(away / height / rng.uniform(0.05, 0.5)))
            continue
        strength = rng.uniform(0.1, 0.4) * np.clip(1 + 0.5 * _waves(shape, height, rng), 0, 1.6)
        light *= 1 - strength * np.exp(-((away / max(1, height * rng.uniform(0.02, 0.06))) ** 2))
        light *= 1 - rng.uniform(0.05, 0.3) * (away > 0) * np.exp(-np.abs(away) / height / rng.uniform(0.2, 1.5))
    return light


def _desk(page, height, rng):
    """The sheet with its shadow, on wood or on a pale table that shows on some of its sides. It may be punched."""
    margins = (rng.uniform(0.2, 3, (2, 2)) * height * (rng.random((2, 2)) < 0.7)).astype(int)
    paper = np.ones(page.shape[:2], np.float32)
    if rng.random() < 0.4:
        y, x = np.indices(paper.shape)
        paper[np.hypot(x - 0.6 * height, y % (1.5 * height) - 0.7 * height) < 0.22 * height] = 0
    paper = np.pad(paper, margins)
    grain = _waves((len(paper), paper.shape[1] // 12), rng.uniform(3, 10), rng)
    grain = np.asarray(Image.fromarray(grain).resize(paper.shape[::-1])) + 0.4 * _waves(paper.shape, height / 5, rng)
    desk = rng.choice([0.2, 0.45, 0.7, 0.95]) * (1 + rng.uniform(0.02, 0.16) * grain)
    shadow = ndimage.gaussian_filter(np.roll(paper, rng.integers(-4, 5, 2), (0, 1)), 0.06 * height)
    desk = (desk * (1 - shadow * np.clip(0.5 + 0.25 * _waves(paper.shape, 2 * height, rng), 0, 0.9)))[..., None]
    return np.where(paper[..., None] > 0, np.pad(page, [*margins, (0, 0)]), desk * np.float32([1, 0.88, 0.75]))


def _photograph(page, height, on_desk, rng):
    """A scan, or a photo with tilt, perspective, a bowed sheet and uneven light; then blur, sharpening, grain, JPEG."""
    page, phone = _desk(page, height, rng) if on_desk else page, rng.random() < 0.75
    y, x = np.mgrid[-0.5 : 0.5 : page.shape[0] * 1j, -0.5 : 0.5 : page.shape[1] * 1j].astype(np.float32)
    lean, slope = rng.uniform(-0.12, 0.12, 2) * phone, rng.uniform(-1, 1) * (2.2 if phone else 0.5) * height
    depth, bow = 1 + lean[0] * x + lean[1] * y, rng.uniform(-0.8, 0.8) * height * phone
    rows = (y / depth + 0.5) * len(page) + slope * x + bow * x**2
    columns = (x / depth + 0.5) * page.shape[1] - slope * y * len(page) / page.shape[1]
    light = rng.uniform(0.6, 0.95) * (1 - rng.uniform(0, 0.3) * ((x - rng.uniform(-0.7, 0.7)) ** 2 + y**2))
    light = (light if phone else 0.97) * (1 + 0.012 * _waves(x.shape, 3, rng))
    blur, grain = rng.uniform(0.5, max(0.7, height / 40)), rng.uniform(0.004, 0.02) * _waves(x.shape, 1, rng)
    channels = []
    for channel, tint in zip(np.moveaxis(page, -1, 0), (1, 0.97, rng.uniform(0.8, 1)), strict=True):
        seen = ndimage.gaussian_filter(ndimage.map_coordinates(channel, [rows, columns], order=1, mode="mirror"), blur)
        seen += 0.5 * phone * (seen - ndimage.uniform_filter(seen, 5))
        channels.append((255 * (seen * light * tint + grain)).clip(0, 255).astype(np.uint8))
    Image.fromarray(np.dstack(channels)).save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(55, 92)))
    return Image.open(file).convert("RGB")


def _waves(shape, length, rng):
    """Smooth noise of about unit strength."""
    coarse = rng.standard_normal((int(shape[0] / length) + 2, int(shape[1] / length) + 2), np.float32)
    return np.asarray(Image.fromarray(coarse).resize(shape[::-1], Image.Resampling.BICUBIC))


def collection(hands, seed):
    """A page of every kind in every hand: the kind, the picture and its text."""
    for number, kind in enumerate(KINDS):
        for index, hand in enumerate(hands):
            yield kind, *sheet(kind, hand, np.random.default_rng([seed, number, index]))

"""Hands: each gives a letter's ink at its true height, and the row of its baseline. Capitals are `height` tall."""

import string
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage

ALIKE = "ckopsuvwxz"  # their capitals differ only in size

# From Debian's fonts-breip, -klee, -sjfonts and so on, with the cases in which each is hand-printing.
TUNING_FONTS = {"Breip.ttf": "aA", "KleeOne-Regular.ttf": "aA", "femkeklaver.ttf": "a", "dkg.ttf": "a"}
TUNING_FONTS |= {"Humor-Sans.ttf": "A"}
HELD_FONTS = {"Rufscript010.ttf": "aA", "setofont.ttf": "aA", "ComicNeue-Regular.otf": "aA", "Delphine.ttf": "aA"}
HELD_FONTS |= {"SteveHand.ttf": "aA", "TomsonTalks.ttf": "A", "BecauseWeMentor-Regular.otf": "A"}
HELD_PACKAGES = [f"fonts-{name}" for name in ("rufscript", "seto", "comic-neue", "sjfonts", "tomsontalks", "bwht")]


class FontHand:
    """A font, with each letter bent a little. Without a path it is Pillow's own."""

    def __init__(self, path=None, cases="aA"):
        self.font, self.cases = ImageFont.truetype(path, 100) if path else ImageFont.load_default(100), cases
        self.tall = -np.median([self.font.getbbox(each, anchor="ls")[1] for each in "bdhk"])

    def glyph(self, letter, rng, bend=2.0):
        """The letter, light on black, with its baseline at row 170."""
        ink = Image.new("L", (260, 260))
        ImageDraw.Draw(ink).text((60, 170), letter, 255, self.font, anchor="ls")
        corners = np.array([0, 0, 0, 260, 260, 260, 260, 0]) + rng.normal(0, 4 * bend, 8)
        return ink.transform(ink.size, Image.Transform.QUAD, corners.tolist(), Image.Resampling.BILINEAR)

    def write(self, letter, height, x_height, pen, rng):
        ink = self.glyph(letter, rng)
        box, scale = ink.getbbox(), height / self.tall
        size = (max(2, round(scale * (box[2] - box[0]))), max(2, round(scale * (box[3] - box[1]))))
        return np.asarray(ink.crop(box).resize(size)), (170 - box[1]) * scale


class SampledHand:
    """A data set's letters, sorted into capitals and small letters, and written again with one pen."""

    cases = "aA"

    def __init__(self, images, labels):
        self.images = {}
        for index, letter in enumerate(string.ascii_lowercase):
            own = images[labels == index, 0]
            own = own[np.argsort(own.sum(axis=(1, 2)))[: len(own) * 2 // 3 + 1]]  # the boldest have lost their loops
            self.images[letter], self.images[letter.upper()] = (own, own) if letter in ALIKE else _by_case(own, letter)
        self.images["I"] = np.concatenate([self.images["I"][:20], self.images["i"][:40]])  # most have no serifs

    def write(self, letter, height, x_height, pen, rng):
        top = 1 if letter.isupper() or letter in "bdfhkl" else (1 + x_height) / 2 + 0.08 if letter == "t" else x_height
        bottom = -rng.uniform(0.25, 0.5) if letter in "gjpqy" else 0
        ink = Image.fromarray(self.images[letter][rng.integers(len(self.images[letter]))]).resize((112, 112), 3)
        parts, _ = ndimage.label(np.asarray(ink) > 110)
        body = parts == np.bincount(parts[parts > 0]).argmax() if letter in "ij" else parts > 0
        body = np.pad(body[ndimage.find_objects(body.astype(int))[0]], 6)
        scale = min((top - bottom) * height / (len(body) - 12), 1.3 * height / body.shape[1])
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(body), 1)
        middle = ndimage.maximum_filter(depth, 7)
        ink = np.clip(depth - np.clip(middle - pen / scale / 2, 0, 0.7 * middle), 0, 1)
        ink = Image.fromarray((255 * ink).astype(np.uint8))
        ink = ink.crop(ink.point(lambda value: value > 127).getbbox())
        ink = np.asarray(ink.resize((max(2, round(ink.width * scale)), max(2, round(ink.height * scale)))))
        baseline = len(ink) + bottom * height
        if letter in "ij" and rng.random() < 0.9:
            return add_dots(ink, baseline, 1, height, pen, rng)
        return ink, baseline


def add_dots(ink, baseline, count, height, pen, rng):
    """Put one dot or two above a letter. They may be short dashes."""
    rise, side = round(0.5 * height), round(0.25 * height)
    picture = ImageOps.expand(Image.fromarray(ink), (side, rise, side, 0))
    tip = np.nonzero(ink[: len(ink) // 4 + 1] > ink.max() / 2)[1].mean() if count == 1 else ink.shape[1] / 2
    dash, gap = rng.choice([0.02, 0.04, 0.1]) * height * np.array([rng.uniform(-1, 1), 1]), rng.uniform(0.14, 0.3)
    for offset in [0.03] if count == 1 else [-0.13, 0.13]:
        centre = np.array([side + tip + offset * height, rise - gap * height]) + rng.normal(0, 0.025 * height, 2)
        for share in np.linspace(-0.5, 0.5, 5):
            ImageDraw.Draw(picture).circle(tuple(centre + share * dash), 0.6 * pen, 255)
    box = picture.getbbox()
    return np.asarray(picture.crop(box)), baseline + rise - box[1]


def installed(fonts):
    return [FontHand(path, cases) for name, cases in fonts.items() if (path := _font_files().get(name))]


def held_fonts():
    """All of them, since a figure on some would not be the documented one."""
    if len(hands := installed(HELD_FONTS)) < len(HELD_FONTS):
        raise SystemExit(f"Some fonts are missing. On Debian: apt install {' '.join(HELD_PACKAGES)}")
    return hands


@cache
def _font_files():
    return {path.name: path for path in Path("/usr/share/fonts").rglob("*.[ot]tf")}


def _by_case(images, letter):
    """EMNIST does not record case. Two means, started from a font's two forms, find it; doubtful ones are left out."""

    def features(ink):
        ink = ink.crop(ink.point(lambda value: value > 100).getbbox())
        rows, columns = np.nonzero(np.asarray(ink) > 100)
        slant = np.polyfit(rows, columns, 1)[0] * (letter in "befhijmy")
        ink = ImageOps.expand(ink, (ink.height, 0))
        ink = ink.transform(ink.size, Image.Transform.AFFINE, (1, slant, 0, 0, 1, 0))
        ink = ink.crop(ink.getbbox())
        ink = ImageOps.pad(ink, (16, 16)) if letter in "ijl" else ink.resize((16, 16))
        flat = ndimage.gaussian_filter(np.asarray(ink, float), 1).ravel()
        return flat / np.linalg.norm(flat)

    forms = {"a": "oA", "i": "lZ", "j": "jT"}.get(letter, letter + letter.upper())
    means = np.array([features(FontHand().glyph(each, np.random.default_rng(0), 0)) for each in forms])
    points = np.array([features(Image.fromarray(image)) for image in images])
    for _ in range(2):
        lean = points @ (means[1] / np.linalg.norm(means[1]) - means[0] / np.linalg.norm(means[0]))
        order = np.argsort(lean)
        small, capital = order[: max(1, (lean < 0).sum() // 2)], order[-max(1, (lean > 0).sum() // 3) :]
        means = np.array([points[small].mean(axis=0), points[capital].mean(axis=0)])
    return images[small], images[capital[::-1]]

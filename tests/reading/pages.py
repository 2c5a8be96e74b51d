"""Pages composed from letter images, and spoilt as a camera would spoil them."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tensorlite.reading import read_image


@dataclass
class Page:
    ink: Image.Image  # light on black
    text: str


def compose(images, names, rng, *, side=84, columns=16, gap=0.3, boxed=False):
    """Write (n, 28, 28) images in words and lines, about `side` pixels each; `boxed` spaces their centres evenly."""
    rows = -(-len(images) // columns)
    ink = Image.new("L", (round(side * (columns * (1.35 + gap) + 3)), round(side * (1.6 * rows + 4))))
    text, word = "", 0
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        if index % columns == 0:
            x, word = 1.5 * side, 0
            text += "\n" if index else ""
        elif word >= rng.integers(3, 8):
            x, word = x + side, 0
            text += " "
        letter = Image.fromarray(image).resize((round(side * rng.uniform(0.9, 1.1)),) * 2, Image.Resampling.BICUBIC)
        letter = letter.crop(letter.point(lambda value: value > 60).getbbox())
        advance = side if boxed else letter.width + side * gap * rng.uniform(0.7, 1.3)
        y = side * (2.8 + 1.6 * (index // columns) + rng.uniform(-0.08, 0.08))
        ink.paste(255, (round(x + (advance - letter.width) / 2), round(y - letter.height / 2)), letter)
        x, word, text = x + advance, word + 1, text + name
    return Page(ink, text)


def typeset(text, size=60, bold=0):
    """The text in Pillow's own font, light on black, with its letters set a little apart."""
    lines, font = text.split("\n"), ImageFont.load_default(size)
    ink = Image.new("L", (size * (max(map(len, lines)) + 2), round(size * (1.4 * len(lines) + 1.5))))
    for row, line in enumerate(lines):
        x = size
        for letter in line:
            ImageDraw.Draw(ink).text((x, size * (0.8 + 1.4 * row)), letter, 255, font, stroke_width=bold)
            x += font.getlength(letter) + 2 * bold + size * (0.3 if letter == " " else 0.1)
    return ink


def photograph(ink, rng, *, shade=0.45, contrast=0.75, noise=4):
    """Dark ink on cream paper, with light that falls off by `shade` towards one corner, blur and grain."""
    y, x = np.ogrid[0 : 1 : ink.height * 1j, 0 : 1 : ink.width * 1j]
    light = 235 * (1 - shade * ((x - rng.integers(2)) ** 2 + (y - rng.integers(2)) ** 2) / 2).astype(np.float32)
    grey = light * (1 - contrast / 255 * np.asarray(ink.filter(ImageFilter.GaussianBlur(0.8)), np.float32))
    grey += noise * rng.standard_normal(grey.shape, np.float32)
    return Image.merge(
        "RGB", [Image.fromarray((grey * tint).clip(0, 255).astype(np.uint8)) for tint in (1, 0.96, 0.88)]
    )


def mistakes(text, wanted):
    """The edit distance between the letters of two texts, so that a missed or an extra letter counts as wrong."""
    text, wanted = "".join(text.split()), "".join(wanted.split())
    row = list(range(len(wanted) + 1))
    for count, letter in enumerate(text, 1):
        previous, row = row, [count]
        for index, other in enumerate(wanted):
            row.append(min(previous[index] + (letter != other), previous[index + 1] + 1, row[-1] + 1))
    return row[-1]


def accuracies(predictor, images, labels, path, *, seed=0):
    """The accuracy on (n, 1, 28, 28) letters as they are, and on tilted, shaded JPEG pages of them, 130 a page."""
    rng, wrong = np.random.default_rng(seed), 0
    for number, start in enumerate(range(0, len(labels), 130)):
        names = [predictor.classes[label] for label in labels[start : start + 130]]
        side, gap = rng.integers(50, 100), rng.uniform(0.15, 0.4)
        page = compose(
            images[start : start + 130, 0], names, rng, side=side, columns=13, gap=gap, boxed=number % 3 == 2
        )
        ink = page.ink.rotate(rng.choice([-1, 1]) * rng.uniform(2, 5), Image.Resampling.BICUBIC, expand=True)
        photograph(ink, rng).save(path, "JPEG", quality=80)
        wrong += mistakes(read_image(path, predictor, alphabet="a-z").text, page.text)
    return np.mean(predictor.logits(images).argmax(axis=1) == labels), 1 - wrong / len(labels)

"""Drawing a letter as EMNIST's were made: blurred, cropped to the ink, centred in a square with a border, reduced.

EMNIST blurred and bordered in the pixels of its scans, before scaling. So its small letters come out bolder, softer
and with a wider margin than its large ones, and networks learn from that to tell i from l. We keep the effect by
measuring in scan pixels, of which a pen's stroke is about five.
"""

import numpy as np
from PIL import Image, ImageFilter

from tensorlite.segmentation.marks import Mark

PEN, BLUR, MARGIN = 5, 1, 4  # in scan pixels; the margin is the blur's fringe and a border of 2
THINNEST, THICKEST = 0.08, 0.24  # EMNIST's range of stroke widths, as shares of the letter's size
SIDE = 100  # of the letter while it is worked on


def draw_letter(mark: Mark, size: float, tilt: float, shape: tuple[int, ...]) -> np.ndarray:
    """Return the mark, among letters of `size`, levelled and light on black: uint8 (channels, height, width)."""
    columns, rows = (mark.pixels - mark.pixels.min(axis=0)).round().astype(int).T
    mask = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    mask[rows, columns] = 255
    letter = Image.fromarray(np.pad(mask, 2)).rotate(np.degrees(tilt), Image.Resampling.BILINEAR, expand=True)
    letter = letter.crop(letter.getbbox())
    scale = SIDE / max(letter.size)
    letter = letter.resize((max(1, round(letter.width * scale)), max(1, round(letter.height * scale))))
    ink = np.asarray(letter) > 128 * min(1, mark.pen * scale / 2)  # a hairline, reduced, is faint

    pen = min(max(mark.pen, THINNEST * max(size, mark.size)), THICKEST * mark.size) * scale
    letter = Image.fromarray(_widen(ink, pen - mark.pen * scale).astype(np.uint8) * 255)
    letter, scan_pixel = letter.crop(letter.getbbox()), float(pen / PEN)
    side = round(max(letter.size) + 2 * MARGIN * scan_pixel)
    square = Image.new("L", (side, side))
    square.paste(letter, ((side - letter.width) // 2, (side - letter.height) // 2))
    square = square.filter(ImageFilter.GaussianBlur(BLUR * scan_pixel))
    return np.broadcast_to(np.asarray(square.resize((shape[2], shape[1]), Image.Resampling.BICUBIC)), shape)


def _widen(ink: np.ndarray, pixels: float) -> np.ndarray:
    """Make strokes wider by about so many pixels, or narrower if that is negative."""
    from scipy import ndimage  # late: it is slow to import

    passes = round(abs(pixels) / 1.7)  # a pass moves both edges of a stroke, diagonal ones by less
    if pixels < 0 or not passes:
        for _ in range(passes):
            if (thinner := ndimage.binary_erosion(ink)).sum() > 0.75 * ink.sum():
                ink = thinner
        return ink
    ink = np.pad(ink, passes + 1)
    outside = ndimage.label(~ink, np.ones((3, 3)))[0] == 1  # loops stay open: a fine pen makes smaller ones
    return np.asarray(ndimage.binary_dilation(ink, iterations=passes, mask=outside))

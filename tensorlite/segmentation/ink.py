"""Telling ink from paper, in either polarity and under uneven light."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from tensorlite.segmentation.ruled_lines import erase_rules

FAINTEST = 0.12  # ink takes at least this share of the paper's light


class Ink(NamedTuple):
    """Each is (height, width)."""

    darkness: np.ndarray  # how much of the paper's light a pixel of ink takes, in (0, 1]; 0 for all other pixels
    light: np.ndarray  # the picture, with its ink dark
    paper: np.ndarray  # the picture without its ink
    rules: np.ndarray  # the darkness of the rules and boxes that were taken out


def find_ink(grey: Image.Image) -> Ink:
    light = np.asarray(grey.filter(ImageFilter.GaussianBlur(0.6)))
    sheet = _find_sheet(grey)
    if sheet.all() and _ink_is_light(light):
        light = 255 - light
    # A wide window keeps the thickest marker whole; one fitted to the pen then leaves out shadows and stains.
    wide = max(light.shape) // 3
    shading = _Shading(light, wide)
    ink = shading.ink(shading.darkness * sheet)
    rules = np.zeros_like(ink)
    if ink.any():
        across, down = _runs(ink > 0), _runs(ink.T > 0)
        darkest = np.quantile(_runs(ink > 0.6 * ink.max()), 0.6)  # where grain outnumbers the strokes of a bold letter
        shading = _Shading(light, min(wide, max(round(8 * np.quantile(across, 0.6)), round(4 * darkest), wide // 16)))
        unruled = erase_rules(ruled := shading.darkness * sheet, float(np.quantile(np.r_[across, down], 0.3)))
        ink, rules = shading.ink(unruled), ruled - unruled
    return Ink(ink, light, shading.paper, rules)


def _runs(mask: np.ndarray) -> np.ndarray:
    """The lengths of the runs of true pixels along the rows."""
    changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return changes[1::2] - changes[::2]


@dataclass
class _Shading:
    """How much darker each pixel is than the paper, counting only what is narrower than `window`."""

    light: np.ndarray
    window: int

    def __post_init__(self) -> None:
        # A morphological closing: it fills dark strokes in, but follows slopes and the sharp edges of shadows.
        self.paper = 255 - greatest(255 - greatest(self.light, self.window), self.window)
        paper = self.paper.astype(np.float32)
        darkness = (paper - self.light) / paper.clip(
            0.3 * paper.max() + 1
        )  # a dark desk's noise must not count for much
        grain = _local_quantile(darkness, 2 * self.window, 0.35).clip(max=0.2)  # more than that is crowded ink
        self.darkness, self.floor = darkness - grain, (2.5 * grain).clip(FAINTEST)

    def ink(self, darkness: np.ndarray) -> np.ndarray:
        """The darkness where it stands out from the grain, and is not much paler than the ink nearby."""
        nearby = greatest((255 * darkness.clip(0, 1)).astype(np.uint8), self.window // 2) / np.float32(255)
        return darkness * ((nearby > self.floor) & (darkness > np.maximum(0.38 * nearby, 0.6 * self.floor)))


def _find_sheet(grey: Image.Image) -> np.ndarray:
    """A mask of the sheet, if one lies on a darker desk and mostly within the frame; otherwise all true."""
    from scipy import ndimage

    everything = np.ones((grey.height, grey.width), bool)
    samples = np.asarray(grey.resize((160, 160), Image.Resampling.NEAREST))
    low, high = np.quantile(samples, [0.1, 0.97])
    bright = samples > low + 0.3 * (high - low)
    if not bright.any():
        return everything
    labels, _ = ndimage.label(bright, np.ones((3, 3)))
    region = labels == np.bincount(labels[bright]).argmax()
    sheet = np.maximum.accumulate(region, axis=1) & np.maximum.accumulate(region[:, ::-1], axis=1)[:, ::-1]
    rows, columns, inside = sheet.max(axis=1), sheet.max(axis=0), ndimage.binary_erosion(sheet, iterations=2)
    shorter, longer = sorted([rows.mean() * grey.height, columns.mean() * grey.width])
    rim = sheet & ~ndimage.binary_erosion(sheet)
    is_sheet = (
        np.sum([rows[[0, -1]], columns[[0, -1]]]) <= 1
        and longer < 2.2 * shorter  # or it may be a bold, light I
        and sheet.sum() > 0.75 * rows.sum() * columns.sum()
        and region.sum() > 0.85 * sheet.sum() > 4 * (bright & ~sheet).sum()  # or a light O, or the inside of a dark one
        and np.mean(255 - greatest(255 - samples, 5)[rim] < 0.75 * greatest(samples, 5)[rim]) > 0.7  # or a lamp's pool
    )
    return np.asarray(Image.fromarray(inside).resize(grey.size)) if is_sheet else everything


def _ink_is_light(light: np.ndarray) -> bool:
    """Whether more of the outlines belong to what is lighter than its surroundings than to what is darker."""
    lighter = darker = 0.0
    for share in (0.1, 0.25, 0.67):  # small surroundings follow uneven light, large ones see past a bold letter
        excess = (light - _local_quantile(light, round(share * max(light.shape)), 0.5))[::3]
        lighter += np.square(np.diff(excess.clip(min=0)) ** 2).sum()
        darker += np.square(np.diff(excess.clip(max=0)) ** 2).sum()
    frame = np.concatenate([light[0], light[-1], light[:, 0], light[:, -1]])
    dark_frame = np.quantile(frame, 0.9) < light.min() / 2 + light.max() / 2
    return lighter > darker * (1 if dark_frame else 20)  # in doubt, as when cropped close, dark ink is the commoner


def _local_quantile(values: np.ndarray, window: int, share: float) -> np.ndarray:
    """A smooth estimate, from 11×11 samples, of a quantile of the square of side `window` around each pixel."""
    height, width = values.shape
    grid = (-(-11 * width // window), -(-11 * height // window))
    samples = np.asarray(Image.fromarray(values.astype(np.float32)).resize(grid, Image.Resampling.NEAREST))
    ranked = Image.fromarray(np.pad(samples, 5, "symmetric")).filter(ImageFilter.RankFilter(11, int(121 * share)))
    return np.asarray(ranked.crop((5, 5, grid[0] + 5, grid[1] + 5)).resize((width, height), Image.Resampling.BILINEAR))


def greatest(values: np.ndarray, window: int) -> np.ndarray:
    """The greatest value in the square of side `window` (made odd) around each pixel.

    Each pass doubles the span that a pixel stands for. On bytes that takes a tenth of the time of SciPy's filter.
    """
    for _ in range(2):
        side = min(window | 1, 2 * len(values) - 1)  # a wider one would only add padding, vast for a thin picture
        values, span = np.pad(values, ((side // 2,) * 2, (0, 0))), 1
        while step := min(span, side - span):
            values, span = np.maximum(values[:-step], values[step:]), span + step
        values = values.T
    return values

"""Telling ink from paper, in either polarity and under uneven light."""

import math

import numpy as np
from PIL import Image, ImageFilter

from tensorlite.datasets.marks import erode, label_regions

FAINTEST = 0.12  # ink takes at least this share of the paper's light


def find_ink(grey: Image.Image) -> np.ndarray:
    """Return how much of the paper's light each pixel of ink takes, in (0, 1], and 0 for all other pixels."""
    light = np.asarray(grey.filter(ImageFilter.GaussianBlur(0.6)))
    sheet = _find_sheet(grey)
    if sheet.all() and _ink_is_light(light):
        light = 255 - light
    # A wide window keeps the thickest marker whole; one fitted to the pen then leaves out shadows and stains.
    wide = max(light.shape) // 3
    ink = _ink_within(light, wide) * sheet
    changes = np.flatnonzero(np.diff(ink > 0, prepend=False, append=False))
    if not changes.size:
        return ink
    pen = np.quantile(changes[1::2] - changes[::2], 0.6)
    return _ink_within(light, min(wide, max(round(8 * pen), wide // 16))) * sheet


def _find_sheet(grey: Image.Image) -> np.ndarray:
    """A mask of the sheet, if one lies on a darker desk and mostly within the frame; otherwise all true."""
    everything = np.ones((grey.height, grey.width), bool)
    samples = np.asarray(grey.resize((160, 160), Image.Resampling.NEAREST))
    low, high = np.quantile(samples, [0.1, 0.97])
    bright = samples > low + 0.3 * (high - low)
    if not bright.any():
        return everything
    labels, region = label_regions(bright), bright.copy()
    region[bright] = labels == np.bincount(labels).argmax()
    sheet = np.maximum.accumulate(region, axis=1) & np.maximum.accumulate(region[:, ::-1], axis=1)[:, ::-1]
    rows, columns, inside = sheet.max(axis=1), sheet.max(axis=0), erode(erode(sheet))
    shorter, longer = sorted([rows.mean() * grey.height, columns.mean() * grey.width])
    rim = sheet & ~erode(sheet)
    is_sheet = (
        np.sum([rows[[0, -1]], columns[[0, -1]]]) <= 1
        and longer < 2.2 * shorter  # or it may be a bold, light I
        and sheet.sum() > 0.75 * rows.sum() * columns.sum()
        and region.sum() > 0.85 * sheet.sum() > 4 * (bright & ~sheet).sum()  # or a light O, or the inside of a dark one
        and np.mean(255 - _greatest(255 - samples, 5)[rim] < 0.75 * _greatest(samples, 5)[rim])
        > 0.7  # or a lamp's pool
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


def _ink_within(light: np.ndarray, window: int) -> np.ndarray:
    """Ink is what is darker than the paper, narrower than `window`, and stands out from the grain around it."""
    paper = _fill(light, window).astype(np.float32)
    darkness = (paper - light) / paper.clip(0.3 * paper.max() + 1)  # the noise on a dark desk must not count for much
    grain = _local_quantile(darkness, 2 * window, 0.35).clip(max=0.2)  # more than that is crowded ink
    darkness -= grain
    nearby = _greatest((255 * darkness.clip(0)).astype(np.uint8), window // 2) / np.float32(255)
    floor = (2.5 * grain).clip(FAINTEST)
    return darkness * ((nearby > floor) & (darkness > np.maximum(0.38 * nearby, 0.6 * floor)))


def _fill(light: np.ndarray, window: int) -> np.ndarray:
    """A morphological closing: it fills dark strokes in, but follows slopes and the sharp edges of shadows."""
    return 255 - _greatest(255 - _greatest(light, window), window)


def _local_quantile(values: np.ndarray, window: int, share: float) -> np.ndarray:
    """A smooth estimate, from 11×11 samples, of a quantile of the square of side `window` around each pixel."""
    height, width = values.shape
    grid = (-(-11 * width // window), -(-11 * height // window))
    samples = np.asarray(Image.fromarray(values.astype(np.float32)).resize(grid, Image.Resampling.NEAREST))
    ranked = Image.fromarray(np.pad(samples, 5, "symmetric")).filter(ImageFilter.RankFilter(11, int(121 * share)))
    return np.asarray(ranked.crop((5, 5, grid[0] + 5, grid[1] + 5)).resize((width, height), Image.Resampling.BILINEAR))


def _greatest(values: np.ndarray, window: int) -> np.ndarray:
    """The greatest value in the square of side `window` (made odd) around each pixel, in log(window) passes."""
    window |= 1
    values = np.pad(values, window // 2)
    for doubling in range(math.ceil(math.log2(window))):
        step = min(2**doubling, window - 2**doubling)
        values = np.maximum(values[step:], values[:-step])
        values = np.maximum(values[:, step:], values[:, :-step])
    return values

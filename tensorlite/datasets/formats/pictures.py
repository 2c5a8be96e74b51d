"""Opening a picture file as a viewer would show it: upright, opaque, with 8 bits a channel."""

import contextlib
import struct
import warnings
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tensorlite.errors import DataError

MOST_PIXELS = 120_000_000
LONGEST_SIDE = 65_535  # JPEG's own limit; Pillow's tables for rows and for resizing grow with a side, not with the area
# Raster formats that Pillow decodes by itself: some of its others, such as EPS, run outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM", "JPEG2000")
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, ArithmeticError, struct.error)
TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))  # by EXIF orientation


def open_picture(source: str | Path | IO[bytes], name: str | None = None, least_side: int | None = None) -> Image.Image:
    """Return the file's (first) picture in mode L or RGB, turned as its EXIF tag says. Errors call it `name`.

    With `least_side`, a large JPEG may be decoded at a smaller size.
    """
    name = name or str(source)
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Pillow warns of large pictures and of odd metadata
            # A file that Pillow opens by its path is mapped, and a turned TIFF then comes out scrambled.
            open(source, "rb") if isinstance(source, str | Path) else contextlib.nullcontext(source) as stream,
            Image.open(stream, formats=known_formats()) as picture,
        ):
            check_picture_size(picture, name)
            if least_side:
                picture.draft(None, (least_side, least_side))
            return as_shown(picture)
    except Image.DecompressionBombError:
        raise _too_many_pixels(name) from None
    except UnidentifiedImageError:
        raise DataError(f"{name} is not a picture in a known format; save it as JPEG, PNG or TIFF") from None
    except DAMAGE as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(f"cannot open {name}: {reason.lower()}; check the path") from None
        raise DataError(f"{name} is damaged ({error}); copy or save it again") from None


def known_formats() -> list[str]:
    Image.init()
    return [each for each in FORMATS if each in Image.OPEN]


def check_picture_size(picture: Image.Image, name: str) -> None:
    """Refuse a picture that is empty or past a limit. Its pixels need not be decoded yet."""
    if not min(picture.size):
        raise DataError(f"{name} has no pixels; check how it was cropped")
    if picture.width * picture.height > MOST_PIXELS:
        raise _too_many_pixels(name)
    if max(picture.size) > LONGEST_SIDE:
        raise DataError(
            f"{name} is {picture.width:,}×{picture.height:,} pixels, and the limit is {LONGEST_SIDE:,} a side; "
            "cut it into pieces or scale it down"
        )


def _too_many_pixels(name: str) -> DataError:
    return DataError(f"{name} has more than {MOST_PIXELS // 10**6} megapixels; crop it or scale it down")


def as_shown(picture: Image.Image) -> Image.Image:
    """Only the orientation is read of the EXIF, which is often damaged; ImageOps.exif_transpose rewrites it all."""
    flat = _flatten(picture)
    with contextlib.suppress(*DAMAGE), warnings.catch_warnings(action="ignore"):
        flat = flat.transpose(TURNS[picture.getexif()[ExifTags.Base.Orientation]])
    flat.info = {}
    return flat


def _flatten(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0).clip(0)
        return Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if not picture.has_transparency_data:
        return picture.convert(mode)
    picture = picture.convert("RGBA")
    opacity = picture.getchannel("A")
    counts = np.cumsum(picture.convert("L").histogram(opacity))
    shade = int(np.searchsorted(counts, counts[-1] / 2))  # the median of what shows
    if np.asarray(opacity).mean() < 128:  # what shows is the ink, not the paper, so it needs a backing that contrasts
        shade = 255 if shade < 160 else 0
    return Image.composite(picture, Image.new("RGB", picture.size, (shade,) * 3), opacity).convert(mode)

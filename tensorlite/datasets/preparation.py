"""How a picture becomes a network's image. It is decided when a run starts, and stays with the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from PIL import Image, ImageChops, ImageOps

from tensorlite.axes import Shape
from tensorlite.datasets.adapting import fit_picture
from tensorlite.datasets.dataset import MOST_SIDE, spell
from tensorlite.segmentation.page import Cutting, Page, find_page

USUAL_SIDE, MOST_KEPT_SIDE = 28, 64
PAPER, PAPER_SHARE = 150, 0.8  # a page's border is brighter than this, along this share of its length
BLACK, COLOURED = 48, 16  # the most that black has after compression; how far channels differ where there is colour
SOLID = 0.03  # of the places for a patch of a quarter of the side, fewer lie wholly within strokes
INVERSIONS = {"never": "", "always": ", inverted", "paper": ", inverted if on light paper"}


@dataclass(frozen=True)
class Preparation:
    shape: Shape
    invert: str = "never"  # a key of INVERSIONS; for whole pictures
    find_letters: bool = False  # cut the letters out and draw them as EMNIST's, instead of taking the picture whole
    single: bool = False  # all of a picture's ink is one letter
    redraw: bool = False  # even a letter that is drawn as a data set's images are
    transpose_pictures: bool = False
    transpose_rows: bool | None = None  # for tables and arrays, as the user said it; None goes by their form
    pixel_range: str | None = None  # likewise
    crop: float = 0.0  # if not 0, a whole picture of another size gives its middle, with this share of its shorter side

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        if len(self.shape) != 3 or not 0 < min(self.shape) <= max(self.shape) <= MOST_SIDE:
            raise ValueError(f"{self.shape} is not the shape of an image")
        if not 0 <= self.crop <= 1:
            raise ValueError(f"crop is a share, unlike {self.crop}")
        if self.invert not in INVERSIONS:
            raise ValueError(f"invert must be one of {', '.join(INVERSIONS)}")

    @classmethod
    def for_pictures(cls, sample: Sequence[Image.Image], side: int | None, photo_side: int = USUAL_SIDE) -> Self:
        """Small pictures of one size keep it, unless `side` is given. Grey pictures on paper become light on dark."""
        coloured = [_has_colour(each) for each in sample]
        ink_on_paper = np.mean([_on_paper(each) for each in sample]) > 0.5 and np.mean(coloured) <= 0.5
        width, height = (side, side) if side else sample[0].size
        if not side and (len({each.size for each in sample}) > 1 or max(width, height) > MOST_KEPT_SIDE):
            large = np.median([max(each.size) for each in sample]) >= photo_side
            width = height = photo_side if large and not ink_on_paper else USUAL_SIDE
        return cls(
            (3 if any(coloured) and not ink_on_paper else 1, height, width), "always" if ink_on_paper else "never"
        )

    @classmethod
    def for_images(cls, images: np.ndarray, classes: Sequence[str]) -> Self:
        """For a model of stored images. They are letters if they are strokes on black, each class one character."""
        on_black = images.shape[1] == 1 and np.median(border(_sample(images))) < BLACK
        letters = bool(classes) and all(len(name) == 1 for name in classes) and are_strokes(images)
        return cls(images.shape[1:], "paper" if on_black else "never", letters)

    @classmethod
    def for_letters(cls, shape: Shape, redraw: bool = False) -> Self:
        """Pictures are searched for letters. With `redraw`, it serves a model that does not say how to read them."""
        return cls(shape, "paper", find_letters=True, redraw=redraw)

    @property
    def whole(self) -> bool:
        return not self.find_letters

    @property
    def opposite_flag(self) -> str:
        return f"--{'no-' * self.find_letters}find-letters"

    def searching(self, wanted: bool | None) -> Self:
        """Searching for letters or not, as the user wants; None leaves it."""
        return self if wanted is None else replace(self, find_letters=wanted)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{each.name: saved[each.name] for each in fields(cls) if each.name in saved})

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"shape": list(self.shape)}

    def __str__(self) -> str:
        form = f"{spell(self.shape[1:])} {'grey' if self.shape[0] == 1 else 'colour'} pixels"
        turned = "transposed, and " * self.transpose_pictures
        if self.find_letters:
            return f"Pictures are {turned}searched for letters, each drawn light on black in {form}"
        fitted = "cropped to" if self.crop else "resized to fit"
        return f"Pictures are {turned}taken whole{INVERSIONS[self.invert]}, and {fitted} {form}"

    def survey(self, picture: Image.Image) -> Page | Cutting:
        """The letters of an L or RGB picture, which a model may yet part or join; or all of it, if taken whole."""
        box = (0, 0, *picture.size)
        if self.transpose_pictures:
            picture = picture.transpose(Image.Transpose.TRANSPOSE)
        if self.find_letters and (self.redraw or not self._is_drawn_already(picture)):
            return find_page(picture, self.shape, self.single, self.transpose_pictures)
        invert = self.invert == "always" or (self.invert == "paper" and _on_paper(picture))
        picture = ImageOps.invert(picture) if invert and not self.find_letters else picture
        if self.crop and picture.size != self.shape[:0:-1]:
            picture = ImageOps.fit(
                picture, (self.shape[2], self.shape[1]), Image.Resampling.BICUBIC, bleed=(1 - self.crop) / 2
            )
        return Cutting(fit_picture(picture, self.shape), box)

    def cut(self, picture: Image.Image) -> list[Cutting]:
        """What the network gets of an L or RGB picture: all of it, or each of its letters."""
        found = self.survey(picture)
        return found.cuttings() if isinstance(found, Page) else [found]

    def image(self, picture: Image.Image) -> tuple[np.ndarray, int]:
        """The one image of a picture that shows one thing, and how many things `cut` finds there."""
        found = self.cut(picture)
        joined = found if len(found) < 2 else replace(self, single=True).cut(picture)
        return joined[0].image if joined else np.zeros(self.shape, np.uint8), len(found)

    def _is_drawn_already(self, picture: Image.Image) -> bool:
        """Whether it is a data set's image saved as a picture, which drawing again could only harm."""
        if picture.size != self.shape[:0:-1]:
            return False
        grey = np.asarray(picture.convert("L"))
        return bool(np.median(border(grey)) < BLACK / 4 and border(grey).max() < 2 * BLACK < grey.max())


def are_strokes(images: np.ndarray) -> bool:
    """Whether grey images are light lines on black, as writing is. Clothes on black have solid parts."""
    ink = _sample(images)[:, 0] > BLACK
    if images.shape[1] != 1 or ink.mean() >= 0.5 or border(ink).mean() >= 0.1:
        return False
    patch = [min(side, max(3, side // 4)) for side in ink.shape[1:]]
    solid = np.lib.stride_tricks.sliding_window_view(ink, patch, (1, 2))[:, :: 1 + patch[0] // 8, :: 1 + patch[1] // 8]
    return bool(solid.all(axis=(3, 4)).mean() < SOLID)


def _sample(images: np.ndarray) -> np.ndarray:
    return images[:: len(images) // 256 + 1]


def border(pixels: np.ndarray) -> np.ndarray:
    """The four edges of (..., H, W), end to end."""
    return np.concatenate([pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1]], axis=-1)


def _on_paper(picture: Image.Image) -> bool:
    return bool(np.mean(border(np.asarray(picture.convert("L"))) > PAPER) >= PAPER_SHARE)


def _has_colour(picture: Image.Image) -> bool:
    grey = picture.convert("L").convert(picture.mode)
    return bool(np.asarray(ImageChops.difference(picture, grey)).max() > COLOURED)

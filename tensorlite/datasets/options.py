"""What a caller may say about a data set, where its files leave room for doubt."""

from dataclasses import dataclass, replace
from typing import Self

from tensorlite.axes import Shape
from tensorlite.datasets.dataset import Notify
from tensorlite.datasets.preparation import USUAL_SIDE, Preparation


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    seed: int = 0  # picks the test images where there is no test split
    transpose: bool | None = None
    label_base: int | None = None  # the label of the first class
    label_column: str | None = None  # a name, a number from 1, or "last"
    class_level: int | None = None  # which of a picture's folders names its class: 1 is the one that it lies in
    pixel_range: str | None = None  # black and white, as in "0,16"
    image_size: int | None = None
    find_letters: bool | None = None  # cut the writing out of pictures, or take them whole
    training: bool = True  # if not, data without a split of its own is all test data
    photo_side: int = USUAL_SIDE  # for pictures that are too large to keep their size, and are not ink on paper
    set_aside: bool = True  # if not, it is all training data

    preparation: Preparation | None = None  # a model's, to be used instead of deciding on one
    shape: Shape | None = None  # of the images of a model that has no preparation
    classes: tuple[str, ...] = ()  # a model's, which show the folders that name classes
    split_by: str = "content"  # or "class": how the test images are picked, if there is no test split
    notify: Notify | None = None

    def with_habits_of(self, model: Preparation) -> Self:
        """Tables and arrays are read as the model's own were, unless these options say otherwise."""
        transpose = model.transpose_rows if self.transpose is None else self.transpose
        return replace(self, transpose=transpose, pixel_range=self.pixel_range or model.pixel_range)

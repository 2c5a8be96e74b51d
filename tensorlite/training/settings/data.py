"""Which data a run has, how it is read, and how it is split and augmented."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorlite.errors import UsageError
from tensorlite.settings import Group, listed, number_or_text, setting

if TYPE_CHECKING:
    from tensorlite.training.config import Config


def _rows_or_share(value: Any) -> Any:
    if not isinstance(value, float) or not 1 <= value < math.inf:
        return 0 if type(value) is float and not value else value
    if not value.is_integer():
        raise UsageError(f"--holdout must be a whole number of rows or a share below 1, not {value}")
    return int(value)


@dataclass(frozen=True)
class SourceSettings(Group):
    topic = "data"

    data: str | None = setting(
        None,
        "A folder of photos, a file, or a data set's name. Default: EMNIST Letters if found, else the last real data "
        "in --out, else drawn letters.",
        metavar="PATH|NAME",
        common=True,
    )
    download: bool = setting(False, "Fetch the data set if it is not here.", scope="start")


@dataclass(frozen=True)
class FormSettings(Group):
    """How the files are read. `datasets.load` takes each by its name."""

    topic = "data"

    transpose: bool | None = setting(None, "The images are stored transposed. Default: by the data's form.")
    label_base: int | None = setting(None, "The label of the first class. Default: by the data's form.", "[0, inf)")
    label_column: str | None = setting(
        None, "The labels' column: its name, its number or last.", metavar="COLUMN", convert=number_or_text
    )
    class_level: int | None = setting(
        None, "Which folder names a picture's class: 1 is its own, 2 the one above.", "[1, inf)"
    )
    pixel_range: str | None = setting(
        None, "The stored values of black and white, such as 0,16.", metavar="LOW,HIGH", convert=listed
    )
    find_letters: bool | None = setting(
        None, "Search pictures for letters, or take them whole. Default: only for a letter model."
    )
    image_size: int | None = setting(None, "Resize the images to N×N pixels.", "[1, 1024]")


@dataclass(frozen=True)
class DataSettings(Group):
    topic = "data"

    holdout: float = setting(
        0,
        "Validate on N training rows, or a share such as 0.2. The best state is kept.",
        "[0, inf)",
        metavar="N|SHARE",
        convert=_rows_or_share,
        common=True,
    )
    val: str | None = setting(None, "Validate on this folder or file, in place of a --holdout.", metavar="PATH")
    split_seed: int = setting(
        0,
        "Picks the holdout, and the test images of data that has none. It stays with the weights.",
        "[0, inf)",
        stays=True,
    )
    normalise: str | None = setting(
        None,
        "Scale each image by itself, or all alike. Default: as the weights were, or each for strokes on black.",
        metavar="each|fixed",
    )
    limit: int | None = setting(None, "Train on only N rows, balanced by class.", "[1, inf)")
    mut_on_learn: bool = setting(False, "Shift and speckle the training images.")
    mut_on_validate: bool = setting(False, "Shift and speckle the validation images.")
    augment: str | None = setting(None, "Distort the images, as in affine or flip+crop.", metavar="SPEC", common=True)
    augment_until: float = setting(
        1.0, "The share of the run after which --augment stops, so that it ends on the real images.", "(0, 1]"
    )

    @property
    def holds_out(self) -> bool:
        """Whether there are rows to choose by, which the test split is not."""
        return bool(self.holdout or self.val)

    @staticmethod
    def implied(before: "Config", after: "Config", given: Mapping[str, Any]) -> dict[str, Any]:
        if given.get("val"):
            return {"holdout": given.get("holdout", 0)}
        return {"val": None} if given.get("holdout") else {}

    @staticmethod
    def check(config: "Config") -> None:
        from tensorlite.datasets import Augmentation  # late: it loads Numba

        if config.normalise not in (None, "each", "fixed"):
            raise UsageError(f"--normalise is each or fixed, not {config.normalise!r}")
        if config.val and config.holdout:
            raise UsageError("--val and --holdout both say what to validate on; give only one")
        Augmentation(config.augment)

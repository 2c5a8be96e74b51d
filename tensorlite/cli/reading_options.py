"""The flags that say how data and pictures are read, which `data`, `evaluate` and `predict` share."""

from typing import Annotated, Any

import typer

from tensorlite.cli.console import switch
from tensorlite.training.start.config import SETTINGS


def _like_trains(name: str, **more: Any) -> Any:
    about = SETTINGS[name].metadata
    return typer.Option(metavar=about.get("metavar", "N"), help=about["help"], **more)


LabelColumnOption = Annotated[str | None, _like_trains("label_column")]
ClassLevelOption = Annotated[int | None, _like_trains("class_level", min=1)]
PixelRangeOption = Annotated[str | None, _like_trains("pixel_range")]
ImageSizeOption = Annotated[int | None, _like_trains("image_size", min=1, max=1024)]
FindLettersOption = Annotated[
    bool | None,
    switch(
        "--find-letters/--no-find-letters", help="Search pictures for letters, or take them whole. Default: as trained."
    ),
]
SingleOption = Annotated[bool, switch("--single", help="Take all the ink in a picture for one letter.")]

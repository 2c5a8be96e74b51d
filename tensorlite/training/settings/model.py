"""Which model a run trains, and which parts of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorlite.errors import UsageError
from tensorlite.settings import Group, listed, setting

if TYPE_CHECKING:
    from tensorlite.nn import Module
    from tensorlite.training.config import Config


@dataclass(frozen=True)
class ModelSettings(Group):
    topic = "model"

    model: str = setting(
        "letters",
        "A built-in model, or your own file. Such a file defines build().",
        metavar="NAME|FILE.py",
        stays=True,
        common=True,
    )
    auto: bool = setting(
        True, "For a built-in model, choose what is not typed from the data. Off, hello-dl's defaults hold."
    )
    dropout: bool = setting(False, "Turn the model's dropout on.", stays=True)
    ensemble: int = setting(1, "Train N models, each on its part of a batch, and average them.", "[1, 64]", stays=True)
    weights_only: bool = setting(False, "Start a new run from the weights of RUN.", scope="start")
    freeze: str | None = setting(None, "Layers to leave as they are, such as c1,c2.", metavar="LAYERS", convert=listed)

    def build(self, image_shape: Sequence[int], classes: int) -> "Module":
        from tensorlite.nn import build_model

        return build_model(self.model, image_shape, classes, self.dropout, ensemble=self.ensemble)

    @property
    def frozen(self) -> tuple[str, ...]:
        from tensorlite.nn.ensemble import in_each_member

        return in_each_member([*filter(None, map(str.strip, (self.freeze or "").split(",")))], self.ensemble)

    @staticmethod
    def check(config: "Config") -> None:
        from tensorlite.nn.ensemble import LEAST_ROWS

        if config.ensemble > 1 and config.batch_size < (least := LEAST_ROWS * config.ensemble * config.shard_count):
            raise UsageError(
                f"each of the --ensemble needs {LEAST_ROWS} samples of each shard; give --batch-size {least} or more"
            )

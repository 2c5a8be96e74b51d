"""When a run ends."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorlite.errors import UsageError
from tensorlite.settings import Group, setting
from tensorlite.training.position import Position, Progress

if TYPE_CHECKING:
    from tensorlite.training.config import Config


@dataclass(frozen=True)
class LimitSettings(Group):
    topic = "length"

    epochs: int = setting(
        3, "Passes over the data in total. 0 runs until stopped.", "[0, inf)", scope="length", common=True
    )
    steps: int | None = setting(
        None, "Steps in total. Alone, it lifts the limit on epochs.", "[1, inf)", scope="length"
    )
    minutes: float | None = setting(
        None,
        "Minutes of training in total. Alone, it lifts the other limits, unless a schedule needs them.",
        "(0, inf)",
        scope="length",
        common=True,
    )
    patience: int | None = setting(
        None, "With --holdout or --val, stop after N epochs without a new best.", "[1, inf)", scope="length"
    )
    keep_best: bool = setting(False, "End with the weights that did best on the holdout, the first ones included.")

    def is_finished(self, position: Position, progress: Progress) -> bool:
        return (
            0 < self.epochs <= position.epoch
            or 0 < (self.steps or 0) <= position.step
            or self.out_of_time(progress)
            or self.out_of_patience(progress)
        )

    def out_of_time(self, progress: Progress) -> bool:
        return 0 < 60 * (self.minutes or 0) <= progress.elapsed_s

    def out_of_patience(self, progress: Progress) -> bool:
        return 0 < (self.patience or 0) <= progress.stale_epochs

    def extension(self, position: Position, progress: Progress) -> list[str]:
        """The flags that lift the limits which a run has reached."""
        words = ["--patience", str(2 * progress.stale_epochs)] * self.out_of_patience(progress)
        if 0 < (self.steps or 0) <= position.step:
            return ["--steps", str(2 * position.step), *words]
        if 0 < self.epochs <= position.epoch:
            return ["--epochs", str(position.epoch + 1), *words]
        return ["--minutes", f"{round(progress.elapsed_s / 30, 1) or 0.1:g}"] * self.out_of_time(progress) + words

    @staticmethod
    def implied(before: "Config", after: "Config", given: Mapping[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if "epochs" in given or given.get("steps") or (given.get("minutes") and not spans_its_length(vars(after))):
            implied = {"epochs": given.get("epochs", 0), "steps": given.get("steps"), "minutes": given.get("minutes")}
        if given.get("patience"):
            implied["defer_validation"] = given.get("defer_validation", False)
        return implied

    @staticmethod
    def check(config: "Config") -> None:
        if config.patience and not config.holds_out:
            raise UsageError("--patience needs --holdout N or --val PATH, because nothing is chosen on the test split")
        if config.keep_best and not config.holds_out:
            raise UsageError("--keep-best needs --holdout N or --val PATH, because nothing is chosen on the test split")
        if config.patience and config.defer_validation:
            raise UsageError("--patience needs a score after each epoch, which --defer-validation omits; leave out one")


def spans_its_length(settings: Mapping[str, Any]) -> bool:
    """True if the steps depend on the length that the run began with, so that extending it is a change like others."""
    return bool(settings["schedule"] != "fixed" or settings["augment_until"] < 1)


def steps_left(config: "Config", position: Position, train_count: int) -> int | None:
    """The steps to the end of the run if the batch size stays, or None if it has no end."""
    limits = [config.steps - position.step] if config.steps else []
    if config.epochs:
        samples = position.batch_size * (config.local_steps or 1)
        in_this_epoch = -(-(train_count - position.offset) // samples)
        limits.append(in_this_epoch + (config.epochs - position.epoch - 1) * -(-train_count // samples))
    return max(0, min(limits)) if limits else None

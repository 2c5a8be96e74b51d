"""The settings of genetic SGD, and of growing the batch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorlite.errors import UsageError
from tensorlite.robust.settings import RobustSettings
from tensorlite.settings import Group, flag, setting
from tensorlite.training.settings.workers import check_repeats

if TYPE_CHECKING:
    from tensorlite.training.config import Config


BATCH_TESTS = ("shards", "samples")
REFUSED = {
    ("optimizer",): "the candidates take their own SGD steps, set by --momentum and --weight-decay",
    ("schedule", "warmup"): "the race sets the rate (--rate-decay lowers it over time)",
    tuple(RobustSettings.settings()): "a faulty candidate could claim any fitness, so no rule can defend the race",
}


@dataclass(frozen=True)
class GeneticSettings(Group):
    topic = "genetic"

    genetic: bool = setting(False, "Race several rates on each batch, and keep the best.")
    candidates: int = setting(4, "Rates in each race.", "[2, 1024]", needs="genetic")
    rate_distribution: str = setting("log-uniform", "log-uniform or log-normal.", metavar="NAME", needs="genetic")
    rate_width: float = setting(3.0, "The factor by which rates spread around the centre.", "(1, inf)", needs="genetic")
    rate_blend: float = setting(0.8, "The old centre's share in the new one.", "[0, 1]", needs="genetic")
    rate_tolerance: float = setting(
        0.02,
        "Fitness within this share of the best ties with it; 0 follows the winner alone.",
        "[0, 1]",
        needs="genetic",
    )
    rate_decay: float = setting(0.0, "Divide rates by 1 + this × samples seen.", "[0, inf)", needs="genetic")
    inner_steps: int = setting(
        1, "Updates that a candidate makes in a pass over the batch.", "[1, inf)", needs="genetic"
    )
    passes: int = setting(1, "Passes that a candidate makes over the batch.", "[1, inf)", needs="genetic")
    fitness: str = setting(
        "other",
        "Score on other rows, the same batch, or the pass's own losses.",
        metavar="other|same|pass",
        needs="genetic",
    )

    @staticmethod
    def check(config: "Config") -> None:
        if not config.genetic:
            return
        check_repeats("passes", config.passes)
        for names, reason in REFUSED.items():
            for name in names:
                if (value := getattr(config, name)) != getattr(type(config), name):
                    given = flag(name) if value is True else f"{flag(name)} {value}"
                    raise UsageError(f"--genetic cannot be combined with {given}: {reason}; give only one of them")
        if (config.weight_decay or 0) >= 1:
            raise UsageError("with --genetic every update multiplies the weights by 1 − the decay; give one below 1")


@dataclass(frozen=True)
class GrowthSettings(Group):
    topic = "genetic"

    adaptive_batch: bool = setting(False, "Grow the batch when its gradient is too noisy.")
    batch_theta: float = setting(
        0.9, "The noise that is tolerated, relative to the gradient.", "(0, inf)", needs="adaptive_batch"
    )
    batch_test: str = setting(
        "shards",
        "Measure the noise between shards, or between samples.",
        metavar="shards|samples",
        needs="adaptive_batch",
    )
    batch_patience: int = setting(
        1,
        "Epochs before the batch may grow. A new model's gradient is nearly all noise.",
        "[0, inf)",
        needs="adaptive_batch",
    )
    max_batch_size: int = setting(1024, "The most that a batch grows to.", "[1, inf)", needs="adaptive_batch")

    @staticmethod
    def check(config: "Config") -> None:
        if config.batch_test not in BATCH_TESTS:
            raise UsageError(
                f"there is no batch test called {config.batch_test!r}; choose from {', '.join(BATCH_TESTS)}"
            )
        if config.adaptive_batch and config.batch_test == "samples":
            if not config.genetic:
                raise UsageError(
                    "--batch-test samples tests a race's winner; add --genetic, or give --batch-test shards"
                )
            if config.batch_size < 2:
                raise UsageError("--batch-test samples measures the noise between samples; give --batch-size 2 or more")
        elif config.adaptive_batch and config.shard_count < 2:
            raise UsageError("--adaptive-batch measures the noise between shards, so it needs --shards 2 or more")
        if config.adaptive_batch and config.max_batch_size < config.batch_size:
            raise UsageError(
                f"a batch never shrinks, so --max-batch-size must be at least its {config.batch_size} samples"
            )

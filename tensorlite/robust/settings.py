"""The settings of defences and of simulated attacks."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

from tensorlite.choices import with_option
from tensorlite.errors import UsageError
from tensorlite.optim.rules import RULES
from tensorlite.settings import Group, setting

if TYPE_CHECKING:
    from tensorlite.training.config import Config


@dataclass(frozen=True)
class RobustSettings(Group):
    topic = "faulty"

    aggregator: str = setting(
        "average", "How shards are combined, such as median or krum.", metavar="SPEC", names_part=True
    )
    faulty: int = setting(0, "Faulty shards to withstand; alone, by the robust recipe's defence.", "[0, inf)")
    worker_momentum: float = setting(0.0, "Each shard's momentum, before the rule.", "[0, 1)")
    mixing: bool = setting(False, "Average each shard with its nearest others, before the rule.")
    bucketing: int = setting(1, "Average the shards in random groups of N, before the rule.", "[1, inf)")
    arc: bool = setting(False, "Clip the longest shards adaptively, before anything else.")
    attack: str | None = setting(
        None, "A fault to simulate, such as ipm or label-flip.", metavar="SPEC", names_part=True
    )
    attackers: int | None = setting(None, "Shards that really are faulty. Default: --faulty, or 1.", "[0, inf)")
    attack_strength: float | None = setting(None, "Default: the attack's own.", "[0, inf)")

    @property
    def compares_shards(self) -> bool:
        rule = self.aggregator.strip().lower() != "average" or self.mixing or self.arc or self.bucketing > 1
        return bool(rule or self.worker_momentum or self.faulty or self.attack)

    @property
    def attacker_count(self) -> int:
        return 0 if not self.attack else max(1, self.faulty) if self.attackers is None else self.attackers

    @staticmethod
    def implied(before: "Config", after: "Config", given: Mapping[str, Any]) -> dict[str, Any]:
        return _defence(after) if after.faulty and not before.faulty else {}

    @staticmethod
    def check(config: "Config") -> None:
        if not config.attack and (config.attackers or config.attack_strength is not None):
            raise UsageError("--attackers and --attack-strength need an attack to go with, such as --attack ipm")
        if config.adaptive_batch and config.worker_momentum:
            raise UsageError("--worker-momentum smooths away the noise that --adaptive-batch measures; give only one")


def _defence(config: "Config") -> dict[str, Any]:
    """What `--faulty` brings of the robust recipe, unless another defence is named. What was typed stays."""
    if config.genetic or config.typed & {"aggregator", "mixing", "arc", "bucketing"}:
        return {}
    recipe = tomllib.loads((resources.files("tensorlite.models") / "robust.toml").read_text("utf-8"))
    parts = {name: recipe[name] for name in ("aggregator", "mixing")}
    if not (config.federated or config.shards) and config.shard_count < (shards := 4 * config.faulty + 3):
        parts |= {"shards": shards, "batch_size": 16 * shards}
    if (config.epochs or config.steps) and not config.local_steps:
        parts["schedule"] = recipe["schedule"]
    if not config.adaptive_batch:
        parts["worker_momentum"] = recipe["worker_momentum"]
    optimizer = config.optimizer
    if "worker_momentum" in parts.keys() - config.typed or config.worker_momentum:  # then the optimizer keeps none
        parts["momentum"] = 0.0
        if not config.local_steps and not config.typed & {"optimizer", "adam"}:
            optimizer, parts["lr"] = recipe["optimizer"], recipe["lr"]
        elif config.optimizer_name == "sgd" and not config.typed & {"momentum", "local_steps"}:
            parts["lr"] = round(config.lr / (1 - config.momentum), 10)  # theirs is a mean, where SGD's was a sum
        elif hasattr(RULES.get(config.optimizer_name), "beta1"):
            optimizer = with_option(optimizer, "beta1", "0")
    return {name: value for name, value in parts.items() if name not in config.typed} | {"optimizer": optimizer}

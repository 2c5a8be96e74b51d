"""How a gradient is made and followed. An optimizer's own defaults come from its `Rule`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tensorlite.choices import family
from tensorlite.errors import UsageError
from tensorlite.optim.algorithms import AdamRule
from tensorlite.optim.rules import RULES, Rule
from tensorlite.settings import Group, flag, listed, setting

if TYPE_CHECKING:
    from tensorlite.training.config import Config


@dataclass(frozen=True)
class OptimizerSettings(Group):
    topic = "optimizer"

    batch_size: int = setting(64, "Samples in a step.", "[1, inf)", common=True)
    lr: float = setting(
        0.01,
        "The learning rate. Some optimizers have a default of their own.",
        "(0, inf)",
        aliases=["--learning-rate"],
        common=True,
    )
    momentum: float = setting(0.9, "The momentum of SGD, Muon and, if typed, of RMSprop.", "[0, 1)")
    adam: bool = setting(False, "Short for --optimizer adam.")
    alpha: float = setting(0.001, "The rate of Adam and AdamW; --lr alone sets it too.", "(0, inf)")
    optimizer: str = setting(
        "sgd",
        f"Such as adam or muon. There are {', '.join(RULES)}; with options as in adam:beta1=0.8.",
        metavar="SPEC",
        names_part=True,
        common=True,
    )
    schedule: str = setting(
        "fixed", "fixed, cosine, one-cycle, triangular, exponential or polynomial.", metavar="SPEC", names_part=True
    )
    warmup: int = setting(0, "Steps over which the rate rises at the start.", "[0, inf)")
    weight_decay: float | None = setting(None, "Weight decay. Default: the optimizer's.", "[0, inf)")
    l1: float = setting(0.0, "Penalty on the sum of the weights' sizes.", "[0, inf)")
    l2: float = setting(0.0, "Penalty on the norm of all weights.", "[0, inf)")
    clip_norm: float | None = setting(None, "Scale a longer gradient down to this norm.", "(0, inf)")
    label_smoothing: float = setting(0.0, "Share of each label spread over all classes.", "[0, 1)")
    class_weights: str | None = setting(
        None, "Weights in the loss: balanced, or as in cat=2,dog=0.5.", metavar="SPEC", convert=listed
    )
    average_weights: float = setting(
        0.0, "Evaluate and keep a moving average of the weights with this decay, such as 0.999.", "[0, 1)"
    )

    @property
    def optimizer_name(self) -> str:
        return family(self.optimizer)

    @property
    def rate_name(self) -> str:
        """The setting that holds the optimizer's base rate. Adam's is on another scale, and has its own."""
        return "alpha" if issubclass(RULES.get(self.optimizer_name, Rule), AdamRule) else "lr"

    @property
    def rate(self) -> float:
        return self.alpha if self.rate_name == "alpha" else self.lr

    @staticmethod
    def implied(before: "Config", after: "Config", given: Mapping[str, Any]) -> dict[str, Any]:
        optimizer = after.optimizer
        if "adam" in given and given["adam"] != (after.optimizer_name == "adam"):
            if "optimizer" in given:
                raise UsageError(f"{flag('adam', given['adam'])} contradicts --optimizer {optimizer}; give only one")
            optimizer = "adam" if given["adam"] else "sgd"
        after = replace(after, optimizer=optimizer)
        implied: dict[str, Any] = {"optimizer": optimizer, "adam": after.optimizer_name == "adam"}
        old, new = _own_defaults(before), _own_defaults(after)
        if old != new or before.optimizer_name != after.optimizer_name:
            implied |= {name: getattr(OptimizerSettings, name) for name in old} | new
        if "lr" in given and after.rate_name == "alpha":
            implied["alpha"] = given["lr"]
        if (before.rate_name, after.rate_name) == ("lr", "alpha"):
            implied["typed"] = after.typed - ({"lr"} - given.keys())
        elif (before.rate_name, after.rate_name) == ("alpha", "lr"):
            implied.setdefault("lr", before.lr if "lr" in before.typed else OptimizerSettings.lr)
        return implied | {name: given[name] for name in given.keys() & {"lr", "alpha", "momentum"}}


def _own_defaults(config: "Config") -> dict[str, float]:
    """Those of the optimizer that differ from the flags'."""
    rule = RULES.get(config.optimizer_name, Rule)
    own = {config.rate_name: rule.default_rate, "momentum": getattr(rule, "momentum", OptimizerSettings.momentum)}
    return config.server_defaults() or {name: x for name, x in own.items() if x != getattr(OptimizerSettings, name)}

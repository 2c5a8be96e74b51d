"""The settings of federated learning."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorlite.choices import choose
from tensorlite.errors import UsageError
from tensorlite.settings import Group, flag, setting
from tensorlite.training.settings.workers import check_repeats

if TYPE_CHECKING:
    from tensorlite.training.config import Config


LOCAL_LR = 0.1


@dataclass(frozen=True)
class FederatedSettings(Group):
    topic = "federated"

    partition: str | None = setting(
        None, "Each client's own data: iid, dirichlet:alpha=0.3, class, writer or folder.", metavar="SPEC"
    )
    clients: int | None = setting(
        None, "Clients, of which a round samples --shards. Default: --shards, or the writers.", "[1, inf)"
    )
    local_steps: int | None = setting(
        None, "Make a step a round of federated averaging, with N steps by each client.", "[1, inf)"
    )
    local_lr: float | None = setting(
        None,
        f"The clients' rate; --lr is then the server's, 1 for SGD. Default: {LOCAL_LR}.",
        "(0, inf)",
        needs="local_steps",
    )
    proximal: float = setting(
        0.0, "FedProx's μ: the pull towards the round's first weights.", "[0, inf)", needs="local_steps"
    )

    @property
    def federated(self) -> bool:
        """Whether the shards are clients, with data of their own."""
        return bool(self.partition or self.clients or self.local_steps)

    @property
    def client_rate(self) -> float:
        return self.local_lr or LOCAL_LR

    def server_defaults(self: Any) -> dict[str, float]:
        """By default SGD takes the clients' mean as it is."""
        return {"lr": 1.0, "momentum": 0.0} if self.local_steps and self.optimizer_name == "sgd" else {}

    @staticmethod
    def check(config: "Config") -> None:
        from tensorlite.datasets.dataset import MOST_IMAGES  # late: they load Numba
        from tensorlite.datasets.partitions import SCHEMES

        if not config.federated:
            return
        choose("partition", config.partition or "iid", SCHEMES)
        check_repeats("local_steps", config.local_steps)
        given = flag(next(name for name in ("local_steps", "partition", "clients") if getattr(config, name)))
        reasons = {
            "genetic": "its candidates all need the whole batch, which no client has",
            "adaptive_batch": "it would take the clients' differences for noise, which no larger batch removes",
        }
        for name, reason in reasons.items():
            if getattr(config, name):
                raise UsageError(f"{flag(name)} cannot be combined with {given}: {reason}; give only one of them")
        if (
            samples := config.batch_size * (config.local_steps or 1)
        ) > MOST_IMAGES:  # clients repeat rows to fill a batch
            cure = "give a smaller --batch-size" + " or fewer --local-steps" * bool(config.local_steps)
            raise UsageError(f"a round of {samples:,} samples is past the limit of {MOST_IMAGES:,}; {cure}")
        if config.proximal and config.local_steps == 1:
            raise UsageError("--proximal pulls only from a client's second step on; give --local-steps 2 or more")
        if config.proximal * config.client_rate > 1 and config.local_steps:
            raise UsageError(
                f"--proximal {config.proximal:g} would pull a client past the round's first weights; "
                f"keep it at or below 1 / --local-lr, which is {1 / config.client_rate:g}"
            )

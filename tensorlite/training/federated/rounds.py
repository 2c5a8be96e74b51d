"""A federated round: the ordinary step, with clients for shards. Attacks, rules and the optimizer stay as they are."""

from collections.abc import Mapping

import numpy as np

from tensorlite.errors import DivergedError
from tensorlite.optim.algorithms import SgdRule
from tensorlite.robust.attacks import Attack
from tensorlite.training.federated.clients import Clients, LocalSteps
from tensorlite.training.steps.data_parallel import DataParallel
from tensorlite.training.steps.strategy import Job, StepResult

MUCH_BYTES = 1 << 28


class Federated(DataParallel):
    shards: Clients

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.least_batch = 1  # every round has a full batch, so none is dropped
        everyone = len(self.shards.parts)
        self.samples_clients = everyone > self.shards.count
        kept = everyone if self.samples_clients and job.config.worker_momentum else 0
        self.client_momenta = np.zeros((kept, self.gradient.size), np.float32)  # `momenta` has the chosen ones'
        self._announce()

    def _make_shards(self, attack: Attack, attackers: int, *, only_summed: bool) -> Clients:
        if self.job.config.local_steps:
            return LocalSteps(self.job, attack, attackers)
        return Clients(self.job, attack, attackers, only_summed=only_summed)

    def prepare(self, batch_size: int) -> None:
        super().prepare(self.job.config.batch_size)

    def step(self, rows: np.ndarray, step: int) -> StepResult:
        """The clients bring their own rows."""
        rows, chosen = self.shards.draw(step), self.shards.chosen
        if self.client_momenta.size:
            self.momenta[:] = self.client_momenta[chosen]
        try:
            result = super().step(rows, step)
        except DivergedError as error:
            if not self.job.config.local_steps or self.shards.honest < self.shards.count:
                raise
            raise DivergedError(f"{error} (--local-lr is the clients', and --lr the server's)") from None
        if self.client_momenta.size:
            self.client_momenta[chosen] = self.momenta
        for rejected in result.rows.get("rejections", ()):
            rejected["shard"] = int(chosen[rejected["shard"]])
        result.samples = len(rows)
        return result

    def state(self) -> dict[str, np.ndarray]:
        state = super().state()
        if self.samples_clients:
            state = {name: values for name, values in state.items() if not name.startswith("worker_momentum/")}
        return state | self._momenta_by_name()

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().load_state(state)
        own = self._momenta_by_name()
        if all(name in state and state[name].shape == view.shape for name, view in own.items()):
            for name, view in own.items():
                view[...] = state[name]

    def _momenta_by_name(self) -> dict[str, np.ndarray]:
        return {
            f"worker_momentum/{client}/{name}": view
            for client, flat in enumerate(self.client_momenta)
            for name, view in self.job.network.parameter_views(flat).items()
        }

    def _announce(self) -> None:
        job, config, shards = self.job, self.job.config, self.shards
        least, more = divmod(config.batch_size, shards.count)
        batch = f"{least}" + f" or {least + 1}" * bool(more)
        who = f"{shards.count} of them (--shards)" if self.samples_clients else "all"
        what = f"give a gradient from {batch} samples each"
        if config.local_steps:
            what = f"take {shards.steps} local step(s) on batches of {batch}, at a rate of {config.client_rate:g}"
        job.notify(f"There are {job.partition} ({config.partition or 'iid'}). In a round, {who} {what}.")
        if self.samples_clients and shards.honest < shards.count:
            job.notify(f"Those shards are always drawn from the clients {shards.first_faulty} and up.")
        plain = not self.own and self.optimizer.rule == SgdRule(momentum=0)
        if config.local_steps and plain and config.lr < 1 and not config.local_lr:
            job.notify(
                f"--lr is the server's rate, so a round moves only {config.lr:g} of the way to the clients' mean; "
                "federated averaging leaves it at 1, and --local-lr is the clients' rate."
            )
        if self.client_momenta.nbytes > MUCH_BYTES:
            size = f"{self.client_momenta.nbytes / 1e9:.1f} GB"
            job.notify(f"--worker-momentum keeps a vector for each client: {size}, in memory and in every state.")

"""Several copies of a model, trained side by side as one: `--ensemble`."""

import re
from collections.abc import Iterable, Sequence

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.joining import concatenate
from tensorlite.nn.module import Module

MEMBER = re.compile(r"^member-\d+\.")  # no attribute has such a name, so the weights' names tell an ensemble
LEAST_ROWS = 2  # for a member, whose batch norm needs them


class Ensemble(Module):
    """It answers with the mean of its members' logits.

    In training each member answers for its own part of the rows. So each has its own loss and sees the data in its own
    order, and their mistakes differ; trained on their mean, they would be one wide model.
    """

    def __init__(self, members: Iterable[Module]) -> None:
        super().__init__()
        for number, member in enumerate(members):
            self.add_module(f"member-{number}", member)

    def forward(self, x: Tensor) -> Tensor:
        members, rows = list(self.children()), len(x)
        count = len(members)
        if self.training and rows >= LEAST_ROWS * count:
            return concatenate(
                [each(x[at * rows // count : (at + 1) * rows // count]) for at, each in enumerate(members)]
            )
        first, *others = (member(x) for member in members)
        total: Tensor = sum(others, first)
        return total / count


def members_in(names: Iterable[str]) -> int:
    """How many models the weights of these names are for."""
    return len({found[0] for name in names if (found := MEMBER.match(name))}) or 1


def in_each_member(layers: Sequence[str], members: int) -> tuple[str, ...]:
    """The names that these layers of a model have in an ensemble of it."""
    return tuple(layers if members == 1 else (f"member-{at}.{layer}" for at in range(members) for layer in layers))


def layer_of(name: str) -> str:
    """The layer that a weight belongs to, in whichever member."""
    return MEMBER.sub("", name).rpartition(".")[0]

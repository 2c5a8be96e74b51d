"""Where a run stands."""

import sys
from dataclasses import dataclass
from typing import Annotated

import msgspec

from tensorlite.settings import LARGEST_COUNT

Count = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_COUNT)]
Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


@dataclass
class Position:
    """The next batch. Since randomness is a function of position, this is all that a resume must know of the past."""

    batch_size: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_COUNT)]
    step: Count = 0  # steps done
    epoch: Count = 0  # epochs done
    offset: Count = 0  # samples done in this epoch


@dataclass
class Progress:
    """What a run has come to so far, over all its starts."""

    horizon: Count | None = None
    elapsed_s: Finite = 0.0
    cpu_s: Finite = 0.0
    best: Finite | None = None  # the highest merit on the held-out rows at the end of an epoch
    stale_epochs: Count = 0  # since then
    epoch_loss: Finite = 0.0  # the mean over the samples of the latest step's epoch
    epoch_samples: Count = 0
    saved_best: Finite | None = None  # the merit of the best state in this run's folder

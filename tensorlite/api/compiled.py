"""The other names. Most of them load Numba."""

from tensorlite import nn, optim, utils
from tensorlite.api.compiling import compile
from tensorlite.inference.predictor import Predictor, load
from tensorlite.robust.aggregation import aggregate
from tensorlite.training.fit import fit
from tensorlite.training.result import Result
from tensorlite.training.save import save

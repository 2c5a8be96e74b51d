"""Probability distributions, as in `torch.distributions`."""

from typing import TYPE_CHECKING

from tensorlite.distributions.bernoulli import Bernoulli
from tensorlite.distributions.categorical import Categorical
from tensorlite.distributions.distribution import Distribution, Independent, kl_divergence
from tensorlite.distributions.normal import Normal
from tensorlite.distributions.uniform import Uniform
from tensorlite.errors import lacking_in

__all__ = ["Bernoulli", "Categorical", "Distribution", "Independent", "Normal", "Uniform", "kl_divergence"]
if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())

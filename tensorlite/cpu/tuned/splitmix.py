"""The kernels' twin of `tensorlite.random.uniform`."""

import numpy as np

from tensorlite.cpu.runtime.kernels import helper
from tensorlite.random import FIRST_MIXER, GOLDEN, SECOND_MIXER, SITE_SHIFT


@helper
def uniform(key: int, site: int, index: int) -> np.float32:
    """Number `index` of a call site in a stream, in [0, 1)."""
    bits = np.uint64((site << SITE_SHIFT) + index + 1) * np.uint64(GOLDEN) + np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(FIRST_MIXER)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(SECOND_MIXER)
    return np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2.0**-24)

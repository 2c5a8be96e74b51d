"""Python's own, under the name that scripts import it by. Tensors cross between processes as copies."""

from multiprocessing import *  # noqa: F403

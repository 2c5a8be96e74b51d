"""Running NumPy code on symbols, which have no values and write loops."""

from tensorlite.compiler.tracing import numpy_calls as numpy_calls  # it gives symbols NumPy's functions

"""Numba kernels: serial, free of the GIL, and blind to bounds. The caller checks shapes and owns the memory."""

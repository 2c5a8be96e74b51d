"""tensorlite: a small reverse-mode tensor library on NumPy and Numba kernels."""

__version__ = "0.1.0"

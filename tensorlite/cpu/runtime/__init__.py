"""Running kernels: their tables of calls, the queue of those, their memory and their cache."""

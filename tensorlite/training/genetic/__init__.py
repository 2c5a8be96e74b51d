"""Genetic SGD: a race of rates on each batch."""

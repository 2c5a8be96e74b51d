"""Remaking the shipped weights. Nothing here is needed to read."""

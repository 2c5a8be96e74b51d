"""Combining gradients of which some may be faulty, and the attacks that test it."""

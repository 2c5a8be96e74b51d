"""Interleaved timing: the contenders take turns, so that a drifting machine slows them alike."""

import statistics
import time


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def interleaved(measures, rounds=5):
    """Call each of {name: function returning a figure} once a round; return each one's median figure."""
    figures = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            figures[name].append(measure())
    return {name: statistics.median(values) for name, values in figures.items()}

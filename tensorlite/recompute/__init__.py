"""Schedules that recompute activations to fit a budget: their language, their simulator and the planners."""

"""What happens between steps: evaluating, logging, saving, showing and profiling."""

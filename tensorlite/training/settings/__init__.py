"""The settings that every run has, a file a group. A strategy keeps its own beside its code."""

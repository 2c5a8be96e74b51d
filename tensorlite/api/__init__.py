"""The names of `tl`, as plain imports."""

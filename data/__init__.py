"""The stroke definitions of the built-in letters."""

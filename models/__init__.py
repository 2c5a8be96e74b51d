"""The built-in models, one file each, and their recipes."""

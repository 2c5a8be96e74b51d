"""Remaking the line network's weights. Start at `recipe`; nothing here is needed to read."""

"""From a picture of a page to its letters, by their ink alone. Start at `page`."""

"""From a schedule of steps to rows on buffers, and the passes over those. None of them changes a bit."""

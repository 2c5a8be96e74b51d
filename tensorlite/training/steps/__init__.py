"""The ways of taking a step, and the shards and batches that they share."""

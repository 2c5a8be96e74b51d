"""Federated learning: shards that are clients, with data of their own."""

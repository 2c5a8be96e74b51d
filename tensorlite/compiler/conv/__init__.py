"""The convolutions that are other algorithms than their declaration: Winograd's, and sparse ones before a pool."""

"""The `recompute` move drops a buffer and computes it again for its later readers."""

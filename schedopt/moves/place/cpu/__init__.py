"""Placement on a CPU: tiles, sliding windows, vectors and register tiles."""

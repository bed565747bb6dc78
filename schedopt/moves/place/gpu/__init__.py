"""Placement on a GPU."""

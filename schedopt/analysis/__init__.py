"""Bounds, regions and lifetimes, computed from the data in `ir`."""

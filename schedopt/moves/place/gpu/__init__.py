"""Prices and writes the groups of the placement search for a GPU."""

"""Applies a saved schedule to a pipeline, and explains each directive that does not fit."""

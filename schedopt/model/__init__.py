"""Keeps `schedopt.model.units` importable for programs written against release 0.1."""

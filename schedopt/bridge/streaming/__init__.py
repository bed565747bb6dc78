"""Reads an algorithm for streaming."""

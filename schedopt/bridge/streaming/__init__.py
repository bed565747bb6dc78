"""Reads an algorithm for streaming, and gives back the compiler's memory before a long run."""

"""Reads an algorithm for streaming, writes the pipeline of one pass, and runs that on tiles."""

"""Reads and writes the text of a `.sched` file."""

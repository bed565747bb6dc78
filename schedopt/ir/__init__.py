"""Frozen data: the Func graph, Exprs, loop nests, size cases and allocation traces."""

"""The problem that the moves solve: a pipeline, its sizes, and what its author has already decided."""

"""Plain frozen data, and what it costs."""

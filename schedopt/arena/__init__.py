"""The arena: one block, of a size known beforehand, that holds all the buffers that a plan would take from the heap."""

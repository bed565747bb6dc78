"""The side of the autoscheduler plugin that depends on Halide: its C++ source, and the messages that it exchanges."""

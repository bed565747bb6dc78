"""Keeps plans in a folder, under a hash of the pipeline, the options and schedopt's own source."""

"""Finds pipelines in files, modules and generators."""

"""Zarr 2 and 3, by zarr: single arrays, arrays inside groups, and OME-Zarr images."""

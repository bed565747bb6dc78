"""The order search."""

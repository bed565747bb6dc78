"""Scheduling directives, their text, and the Python and C++ that they become."""

"""Schedules: their directives, text form and emitted source."""

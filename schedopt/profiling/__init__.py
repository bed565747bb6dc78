"""Measures where a run spends its time, and says what is plainly wrong there."""

"""The public functions and classes, and what the commands call: arguments in, results out."""

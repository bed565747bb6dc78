"""Runs a pipeline from files to files, for `schedopt run`.

`runner` is the way in. `inputs` fits each file to an input, with its axes matched by `dimensions`, and `outputs`
describes each result, with the scale that `sampling` finds.
"""

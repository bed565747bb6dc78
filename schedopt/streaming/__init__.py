"""Runs a pipeline tile by tile, over arrays that may be larger than memory.

In a job, `binding` matches the arrays to the pipeline, `dataflow` and `views` put the algorithm in a form that
can be cut, `cuts` chooses the Funcs to store between passes by the estimates of `tilings`, `planner` makes and checks
the pipeline of each pass, and `running`, `cluster` or `lazy` carries the passes out.
"""

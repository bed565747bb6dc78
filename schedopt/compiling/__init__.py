"""Gives the functions of `calling` their code: from the cache if it is there, and otherwise by planning and compiling.

`compile` checks the arguments, `source` keeps the variants, and `planning` makes new ones. A cache hit imports none of
the search.
"""

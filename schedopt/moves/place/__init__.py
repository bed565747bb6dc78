"""The `place` move: what is inlined, what is fused into the tiles of a consumer, and what is stored whole.

rules/ -> search.py, descent.py -> Decisions -> directives.py -> move.py, which lowers and checks them
"""

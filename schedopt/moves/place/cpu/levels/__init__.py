"""The loops at which the members of a group are computed and stored on a CPU. Groups nest in groups to any depth.

for each band of tiles:                 # Storage may be hoisted to here.
    for each tile:
        for y in the tile:              # nesting.py: a member hosts its own producers, a row at a time
            grid[y] = ...
            blurred[y] = grid[y] + ...
        for every 2 rows of the tile:   # windows.py: members slide along with the output
            coarse[y / 2 + 1] = blurred[lookup(y)]
            out[y], out[y + 1] = coarse[y / 2] + coarse[y / 2 + 1]
"""

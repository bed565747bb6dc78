"""The moves: order, recompute and place."""

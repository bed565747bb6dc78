"""The three ways to lower a peak: order, recompute and place."""

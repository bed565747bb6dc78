"""The groups of built-in pipelines that the benchmarks report apart."""

# No fit of the cost model may use these; docs/benchmarks.md names the two that are not wholly unseen. They are the
# third, sixth, ninth and so on of the sorted names. The list is written out so that adding a built-in cannot move a
# pipeline from one side to the other.
HELD_OUT = (
    "blur",
    "conv_layer",
    "deconvolution",
    "fir_filter",
    "histogram_equalize",
    "interpolate",
    "mobilenet_block",
    "recursive_blur",
    "summed_area",
)
# The hand schedules of these take float sums in another order, so the search may too.
REASSOCIATED = ("convnet", "convolution", "fir_filter")

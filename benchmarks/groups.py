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
# The families other than stencils, pyramids and gradients on planar images.
FAMILIES = {
    "matrix product": ("matmul",),
    "convolution layers": ("conv_layer", "mobilenet_block"),
    "attention": ("attention",),
    "integer inference": ("quantized_dense",),
    "interleaved 8-bit": ("interleaved_sharpen", "interleaved_glow"),
    "large kernel": ("convolution",),
    "volume": ("heat_volume",),
    "audio": ("fir_filter",),
    "scan": ("summed_area",),
}

"""Each built-in pipeline is compiled once, with the default estimates, and run far from them."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from support.references import assert_close, gradients, reference

from schedopt.images import read_image
from schedopt_pipelines import DEFAULT_SIZE, EXAMPLES, PHOTO

PHOTOGRAPH = read_image(PHOTO).pixels


def photo(width, height):
    """A view of the face and the collar, in which nothing is flat."""
    return PHOTOGRAPH[90::3, 150::3][:height, :width]


@functools.cache
def built(name):
    return EXAMPLES[name].build()


def run(example, inputs, like):
    """Returns the outputs, which are given the shapes of the arrays in `like`."""
    buffers = example.input_buffers(inputs)
    assert buffers.keys() == example.inputs.keys()
    for name, buffer in buffers.items():
        example.inputs[name].set(buffer)
    outputs = replace(example, output_sizes=[output.shape[::-1] for output in like]).output_buffers()
    example.pipeline.realize(outputs)
    return [np.array(output) for output in outputs]


def assert_matches_reference(name, example, inputs, **options):
    expected = reference(name, inputs, **options)
    assert_close(name, run(example, inputs, expected), expected)


def lowered(example, folder):
    example.pipeline.compile_to_conceptual_stmt(str(folder / "stmt"), example.pipeline.infer_arguments())
    return (folder / "stmt").read_text()


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_match_numpy(name):
    for size in [(67, 37), (1, 1), (2, 5), (16, 1)]:
        assert_matches_reference(name, built(name), EXAMPLES[name].make_inputs(photo(*size)))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_result_that_is_slightly_wrong_is_noticed(name):
    expected = reference(name, EXAMPLES[name].make_inputs(photo(19, 13)))
    last = expected[-1]
    with pytest.raises(AssertionError):
        assert_close(name, [*expected[:-1], last * 1.01 if last.dtype.kind == "f" else last ^ 1], expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_output_sizes_follow_the_size(name):
    example = EXAMPLES[name].build((19, 13), scheduled=False)
    inputs = EXAMPLES[name].make_inputs(photo(19, 13))
    assert example.output_sizes == [output.shape[::-1] for output in reference(name, inputs)]
    assert EXAMPLES[name].build(scheduled=False).output_sizes == (
        EXAMPLES[name].build(EXAMPLES[name].default_size, scheduled=False).output_sizes
    )


@pytest.mark.parametrize(
    ("name", "options", "params"),
    [
        ("unsharp", {"sigma": 0.75}, {"amount": 2.0}),
        ("harris", {"marked": True}, {"k": 0.0625}),
        ("nl_means", {"search_radius": 3, "patch_radius": 1}, {"strength": 0.125}),
        ("local_laplacian", {"levels": 2, "references": 5}, {"detail": 2.0, "contrast": 0.5}),
        ("deconvolution", {"steps": 2}, {"rate": 0.0625}),
        ("exposure_fusion", {"levels": 2, "frames": 2, "running_sum": True}, {}),
    ],
)
def test_options_params_and_deep_grey_pixels(name, options, params):
    example = EXAMPLES[name].build(dtype=np.uint16, channels=1, **options)
    for key, value in params.items():
        example.params[key].set(value)
    colour = EXAMPLES[name].make_inputs(photo(35, 21))
    inputs = {key: colour[key][1:2] for key in example.inputs}
    inputs |= {key: array * np.uint16(251) for key, array in inputs.items() if array.dtype == np.uint8}
    settings = {key: value for key, value in (options | params).items() if key not in ("frames", "running_sum")}
    assert_matches_reference(name, example, inputs, **settings)


@pytest.mark.parametrize("name", ["blur", "histogram_equalize", "recursive_blur"])
def test_without_a_schedule_the_result_is_the_same(name, tmp_path):
    example, inputs = EXAMPLES[name].build(scheduled=False), EXAMPLES[name].make_inputs(photo(5, 3))
    assert_matches_reference(name, example, inputs)
    assert "parallel (" in lowered(built(name), tmp_path)
    assert "parallel (" not in lowered(example, tmp_path)


@pytest.mark.parametrize(
    ("name", "loss", "variables"),
    [
        ("deconvolution", gradients.deconvolution_loss, ["estimate"]),
        ("convnet", gradients.convnet_loss, ["weights0", "weights1", "weights2"]),
    ],
)
def test_gradients_match_finite_differences(name, loss, variables):
    inputs, step = EXAMPLES[name].make_inputs(photo(7, 5)), 1e-6
    differences = []
    for key in variables:
        nudges = step * np.eye(inputs[key].size).reshape(-1, *inputs[key].shape)
        rises = [loss(inputs | {key: inputs[key] + by}) - loss(inputs | {key: inputs[key] - by}) for by in nudges]
        differences.append(np.float32(rises).reshape(inputs[key].shape) / np.float32(2 * step))
    assert_close(name, run(built(name), inputs, differences), differences)


def test_descending_the_gradient_deblurs():
    size = (48, 40)
    inputs = EXAMPLES["deconvolution"].make_inputs(photo(*size))
    sharp = inputs["estimate"]
    blurred = gradients.diffusion(inputs, 8, 0.125)[1] + sharp
    inputs = {"observed": np.rint(blurred * 255).astype(np.uint8), "estimate": blurred.astype(np.float32)}
    for _ in range(30):
        inputs["estimate"] -= run(built("deconvolution"), inputs, [sharp])[0]
    assert np.std(inputs["estimate"] - sharp) < 0.85 * np.std(blurred - sharp)


def test_the_bad_order_starts_every_output_before_it_finishes_one(tmp_path):
    def is_intermediate(example):
        return ["_of_row" in name for name in re.findall(r"produce (\S+)", lowered(example, tmp_path))]

    bad = EXAMPLES["three_outputs"].variants["bad_order"](DEFAULT_SIZE)
    assert is_intermediate(built("three_outputs")) == [True, False] * 3
    assert is_intermediate(bad) == [True] * 3 + [False] * 3
    inputs = EXAMPLES["three_outputs"].make_inputs(photo(9, 5))
    assert_matches_reference("three_outputs", bad, inputs)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("unsharp", "dtype", "float32"),
        ("unsharp", "sigma", 0),
        ("harris", "channels", 4),
        ("deconvolution", "steps", 0),
    ],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(ValueError, match=f"{option} must be .* not {value}"):
        EXAMPLES[name].build(**{option: value})

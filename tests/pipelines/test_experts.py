"""The hand schedules give NumPy's result at a size that none of their tiles divides."""

import re

import halide as hl
import pytest
from support.references import SHALLOW, assert_close, reference

from schedopt.images import read_image, resized
from schedopt_pipelines import EXAMPLES, PHOTO
from schedopt_pipelines.handles import Handles

SIZE = (131, 101)


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_match_numpy(name):
    example, options = EXAMPLES[name], SHALLOW.get(name, {})
    if options:
        built = example.build(SIZE, scheduled=False, **options)
        example.expert_schedule(Handles(built.pipeline, built.inputs, hl.get_host_target()))
    else:
        built = example.expert(SIZE)
    inputs = example.make_inputs(resized(read_image(PHOTO).pixels, SIZE))
    buffers, outputs = built.input_buffers(inputs), built.output_buffers()
    for key, buffer in buffers.items():
        built.inputs[key].set(buffer)
    built.pipeline.realize(outputs)
    assert_close(name, outputs, reference(name, inputs, **options))


@pytest.mark.parametrize(("target", "lanes"), [("arm-64-linux", 4), ("x86-64-linux-avx2", 8)])
def test_vectors_follow_the_target(target, lanes, tmp_path):
    pipeline = EXAMPLES["convolution"].expert(target=target).pipeline
    pipeline.compile_to_conceptual_stmt(str(tmp_path / "stmt"), pipeline.infer_arguments(), target=hl.Target(target))
    assert set(re.findall(r"ramp\(\d+, 1, (\d+)\)", (tmp_path / "stmt").read_text())) == {str(lanes)}

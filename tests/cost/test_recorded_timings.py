"""The cost model is held to times that were measured once and recorded, so these tests hold no clock."""

import numpy as np

from benchmarks.cost_samples import read_timings
from benchmarks.fit_cost_model import WORST_PICK, counted, is_left_out, scores
from schedopt.cost.weights import CPU_WEIGHTS


def test_on_pipelines_that_the_fit_left_out_the_models_pick_is_nearly_the_best():
    samples = [sample for each in read_timings() if is_left_out(each.pipeline) for sample in counted(each)]
    correlation, pick, chance = scores(samples, np.array(list(CPU_WEIGHTS.flattened().values())))
    assert len(samples) > 400
    assert pick < WORST_PICK and chance > 1.3
    assert correlation > 0.68

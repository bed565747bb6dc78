"""Parameters of the plugin that change which plans may win."""

import halide as hl
import pytest
from support.halide_runs import x, y

import schedopt
from schedopt.bridge.plugin.exchange import Request
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.plugin import serve


def answer(output, **options):
    return serve._answer(Request(Snapshot.of(output), "host", {"parallelism": "4", **options}, "host"))


@pytest.mark.parametrize("is_allowed", ["false", "true"])
def test_a_float_sum_is_split_only_with_reassociate(is_allowed):
    values, total, r = hl.ImageParam(hl.Float(32), 1, "values"), hl.Func("total"), hl.RDom([(0, 1 << 20)])
    total[()] = 0.0
    total[()] += values[r.x]
    verbs = {directive.name for directive in answer(total, reassociate=is_allowed)[0].schedule.directives}
    assert bool(verbs & {"rfactor", "atomic"}) == (is_allowed == "true")


def slowly_scheduled():
    """Its author has it scalar, serial and column by column. Moving `rows` inward would meet a limit."""
    image, rows, out = hl.ImageParam(hl.Float(32), 2, "image"), hl.Func("rows"), hl.Func("out")
    rows[x, y] = hl.sqrt(image[x, y] + image[x + 1, y])
    out[x, y] = rows[x, y] + rows[x, y + 1]
    rows.compute_root()
    out.reorder(y, x).set_estimates([(0, 1024), (0, 1024)])
    return out


def test_a_faster_whole_schedule_replaces_the_authors_even_from_the_cache(tmp_path):
    assert not schedopt.optimize_schedule(slowly_scheduled(), threads=4, memory_limit="1MiB").replaces_schedule
    for _ in range(2):
        plan, source = answer(slowly_scheduled(), memory_limit="1MiB", cache=str(tmp_path))
        assert plan.replaces_schedule
        assert plan.candidate.problem.is_bare
        assert "Apply it in place of the pipeline's own" in source

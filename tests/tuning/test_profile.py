"""Profiles. No test depends on how long anything took, only on what the runs and the schedules plainly show."""

import json
from pathlib import Path

import halide as hl
import pytest
from support.commands import command
from support.halide_runs import x, y

import schedopt
from schedopt.bridge.runtime.profiler import Sampled
from schedopt.problem.problem import Problem
from schedopt.profiling import profiled
from schedopt.profiling.findings import findings
from schedopt.results.profile import FuncProfile

SIZE = (512, 256)


@pytest.fixture(autouse=True)
def _few_samples(monkeypatch):
    monkeypatch.setattr(profiled, "_SECONDS", 0.1)
    monkeypatch.setattr("schedopt.bridge.runtime.runner._SECONDS_EACH", 0)


def chain(length=1):
    image, funcs = hl.ImageParam(hl.Float(32), 2, "image"), [hl.Func(f"blur{at}") for at in range(length)]
    for source, func in zip([image, *funcs], [*funcs, out := hl.Func("out")], strict=True):
        func[x, y] = source[x, y] + source[x + 1, y + 1] * source[x, y + 2] + source[x + 2, y]
    return funcs, out


def test_a_profile_gives_each_funcs_real_buffer_and_shares_out_the_whole_time():
    (blur,), out = chain()
    blur.compute_at(out, y)
    profile = schedopt.profile(out, sizes=(8192, 16), threads=1)
    funcs = {func.name: func for func in profile.funcs}
    assert funcs.keys() == {"blur0", "out"}
    assert (funcs["blur0"].peak_bytes, funcs["blur0"].allocations) == (8194 * 3 * 4, 16)
    assert funcs["blur0"].predicted_bytes == pytest.approx(8194 * 3 * 4, abs=64)
    assert funcs["out"].peak_bytes == 0
    assert funcs["blur0"].predicted_seconds > funcs["out"].predicted_seconds > 0
    total = sum(func.seconds for func in profile.funcs) + sum(profile.overheads.values())
    assert total == pytest.approx(profile.seconds)
    assert "blur0" in str(profile)


def kinds(out, allocations=0):
    """Returns the findings if every stored Func took as long as any other."""
    candidate = Problem(out, SIZE, None, "host", 4).given
    funcs = {
        name: FuncProfile(candidate.labels.of[name], 0.01, 0, 0, 0, allocations * (name not in candidate.graph.outputs))
        for name in candidate.cycles
    }
    return {(each.func, each.kind) for each in findings(candidate, funcs, 0.01 * len(funcs), 0.001)}


def test_each_finding_is_made_for_its_own_fault_and_no_other():
    def scheduled(blur_lanes=8, rows=32, is_parallel=True):
        (blur,), out = chain()
        out.split(y, y, hl.Var("yi"), rows).vectorize(x, 8)
        blur.compute_at(out, y)
        blur.vectorize(x, blur_lanes) if blur_lanes else None
        return out.parallel(y) if is_parallel else out

    assert kinds(scheduled()) == set()
    assert kinds(scheduled(blur_lanes=0)) == {("blur0", "scalar")}
    assert kinds(scheduled(is_parallel=False)) == {("out", "one thread")}
    assert kinds(scheduled(rows=1)) == {("blur0", "recomputed")}
    assert kinds(scheduled(), allocations=50_000) == {("blur0", "malloc")}
    assert kinds(chain(3)[1].vectorize(x, 8).parallel(y)) == {("out", "recomputed")}


def test_the_command_profiles_a_saved_schedule_as_json_and_as_a_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        command("optimize", "blur", "--size", "64x48", "--moves", "order", "-o", "a.sched", "--no-verify").status == 0
    )
    done = command("profile", "blur", "a.sched", "--json", "--html", "page.html")
    data = json.loads(done.out)
    assert list(data["case"]["outputs"].values()) == [[64, 48, 3]]
    page = Path("page.html").read_text(encoding="utf-8").partition('id="time"')[2].partition("</section>")[0]
    assert len(data["funcs"]) > 1 and all(page.count(f'data-func="{func["name"]}"') == 2 for func in data["funcs"])


def test_a_register_tile_gets_its_part_of_the_predicted_time(monkeypatch):
    left, right = (hl.ImageParam(hl.Float(32), 2, name) for name in ("left", "right"))
    (product, out), k = hl.funcs("product out"), hl.RDom([(0, 512)]).x
    product[x, y] = 0.0
    product[x, y] += left[k, y] * right[x, k]
    out[x, y] = hl.max(product[x, y], 0)
    plan = schedopt.optimize_schedule(out, sizes=(512, 512))
    assert "product.compute_at(out, x)" in str(plan.schedule)
    shares = {product.name(): Sampled(0.75), out.name(): Sampled(0.25)}
    monkeypatch.setattr(profiled, "sampled", lambda *_: shares)
    predicted = {func.name: func.predicted_seconds for func in schedopt.profile(plan).funcs}
    assert predicted["product"] == pytest.approx(3 * predicted["out"]) and predicted["out"] > 0

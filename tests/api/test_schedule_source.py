"""The text, the Python and the C++ of a schedule, each applied to another build, all lower as the plan does."""

import inspect
from typing import NamedTuple

import halide as hl
import pytest
from support import written, zoo
from support.emitted import compile_cpp, run, run_cpp, run_python

import schedopt
from schedopt import MemoryLimitError, Schedule
from schedopt.bridge.serialized.fingerprint import fingerprint
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.problem.problem import Problem
from schedopt.schedule.names import label_funcs
from schedopt_pipelines import EXAMPLES

SMALL = {"levels": 2, "frames": 2, "skips": 3, "stages": 3, "steps": 2, "references": 2, "search_radius": 1}
MOVES = {
    "order": {"moves": ["order"]},
    "recompute": {"moves": ["order", "recompute"], "memory_limit": "60%"},
    "place": {"moves": ["order", "place"]},
}
FEATURES = ["tuples", "zero_dimensional", "wrappers", "clones", "rfactor", "memoize", "store_at"]
# The move changes each of these. On most of the other built-ins it gives an empty schedule, which would test nothing.
REORDERED = ["features", "exposure_fusion"]
RECOMPUTED = ["skip_chain", "features", "convnet", "local_laplacian"]
NO_NEW_DIRECTIVE = ["exposure_fusion", "interpolate", "local_laplacian", "skip_chain", "three_outputs", "stencil_chain"]
NAMES = [
    *(f"{name} place" for name in EXAMPLES if name not in NO_NEW_DIRECTIVE),
    *(f"{name} order" for name in REORDERED),
    *(f"{name} recompute" for name in RECOMPUTED),
    *(f"zoo {name}" for name in FEATURES),
    *(f"written {name}" for name in written.SCHEDULES),
]
OUTCOMES = {}


class Job(NamedTuple):
    build: object
    sizes: object
    schedule: Schedule
    expected: tuple


def loop_kinds(stage):
    return [loop.kind for loop in stage.loops], [loop_kinds(branch) for branch in stage.specializations]


def outcome(candidate):
    """Returns the order in which Halide produces the Funcs, the kinds of their loops, and the peak."""
    labels = label_funcs(candidate.graph).of
    produced = candidate.lowered.statement.produced
    loops = [[loop_kinds(stage) for stage in candidate.graph.funcs[name].stages] for name in produced]
    return [labels[name] for name in produced], loops, candidate.peak


def lowered(pipeline, sizes):
    """Returns the outcome. Forms that give the very same pipeline share one lowering."""
    key = fingerprint(pipeline if isinstance(pipeline, Snapshot) else Snapshot.of(pipeline)).digest, repr(sizes)
    if key not in OUTCOMES:
        OUTCOMES[key] = outcome(Problem(pipeline, sizes, None, "host", 2).given)
    return OUTCOMES[key]


def planned(build, sizes, **options):
    try:
        plan = schedopt.optimize_schedule(build(), sizes, target="host", threads=2, effort=0.1, **options)
    except MemoryLimitError as error:
        plan = error.plan
    return Job(build, sizes, Schedule.parse(str(plan.schedule)), outcome(plan.candidate))


def job_for(name):
    kind, _, which = name.partition(" ")
    if kind == "zoo":
        return planned(lambda: zoo.build(which), zoo.SIZE, moves=["order"])
    if kind == "written":
        build, text = written.SCHEDULES[which]
        Schedule.parse(text).apply(pipeline := build())
        return Job(build, written.SIZE, Schedule.parse(text), lowered(pipeline, written.SIZE))
    example = EXAMPLES[kind]
    options = {key: value for key, value in SMALL.items() if key in inspect.signature(example.build).parameters}
    return planned(lambda: example.build((256, 192), which != "place", **options).pipeline, None, **MOVES[which])


@pytest.fixture(scope="module")
def jobs(request, tmp_path_factory):
    """One C++ program serves all the cases that were selected."""
    selected = [item for item in request.session.items if item.originalname == "test_every_form_lowers_as_planned"]
    jobs = {name: job_for(name) for name in (item.callspec.params["name"] for item in selected)}
    wanted = [(job.schedule, Snapshot.of(job.build())) for job in jobs.values()]
    return dict(
        zip(jobs, zip(jobs.values(), run_cpp(tmp_path_factory.mktemp("cpp"), wanted), strict=True), strict=True)
    )


@pytest.mark.parametrize("name", NAMES)
def test_every_form_lowers_as_planned(jobs, name):
    job, from_cpp = jobs[name]
    assert job.schedule.directives
    job.schedule.apply(from_text := job.build())
    assert lowered(from_text, job.sizes) == job.expected
    assert lowered(run_python(job.schedule.to_python(), job.build()), job.sizes) == job.expected
    assert lowered(from_cpp, job.sizes) == job.expected


def test_source_is_deterministic_and_holds_only_what_it_uses():
    first, second = (schedopt.optimize_schedule(zoo.build("unnamed"), zoo.SIZE).schedule for _ in range(2))
    assert (str(first), first.to_python(), first.to_cpp()) == (str(second), second.to_python(), second.to_cpp())
    plain = Schedule.parse("blur.compute_root().vectorize(x, 8)")
    for source in (plain.to_python(), plain.to_cpp()):
        assert "blur.compute_root().vectorize(x, 8)" in source
        assert not any(word in source for word in ("set_estimate", "clone_in", "_d_def__", "import schedopt"))


def test_emitted_python_changes_nothing_if_a_func_is_missing():
    pipeline = written.branches()
    before = Snapshot.of(pipeline).data
    with pytest.raises(KeyError, match="gone"):
        run_python(Schedule.parse("a.compute_root(); gone.compute_root()").to_python(), pipeline)
    assert Snapshot.of(pipeline).data == before


HAND_SCHEDULES = [
    lambda rows, out: rows.compute_root(),
    lambda rows, out: out.vectorize(out.args()[0], 4),
    lambda rows, out: out.parallel(out.args()[1]),
    lambda rows, out: out.reorder(*out.args()[::-1]),
    lambda rows, out: rows.in_(out).compute_root(),
]


def test_source_for_the_bare_algorithm_does_not_go_on_top_of_a_schedule(tmp_path):
    def build(schedule=lambda rows, out: None):
        (u, v), (rows, out) = hl.vars("u v"), hl.funcs("rows out")
        rows[u, v] = hl.sin(u * v)
        out[u, v] = rows[u, v] + rows[u, v + 1]
        schedule(rows, out)
        return hl.Pipeline(out)

    whole = schedopt.optimize_schedule(build(), sizes=(300, 200), threads=2).schedule
    run_python(whole.to_python(), build())
    for number, by_hand in enumerate(HAND_SCHEDULES):
        saved = hl.serialize_pipeline(pipeline := build(by_hand))
        with pytest.raises(ValueError, match="already has one"):
            run_python(whole.to_python(), pipeline)
        assert hl.serialize_pipeline(pipeline) == saved
        (tmp_path / str(number)).write_bytes(saved)
    (tmp_path / "bare").write_bytes(hl.serialize_pipeline(build()))
    main = """int main(int count, char **paths) {
        for (int i = 1; i < count; i++) try {
            apply_schedule(Halide::deserialize_pipeline(paths[i], {}));
        } catch (const Halide::Error &error) { std::cout << error.what(); }
    }"""
    program = compile_cpp(tmp_path, whole.to_cpp() + main)
    assert not run(program, tmp_path / "bare")
    refusals = run(program, *(tmp_path / str(number) for number in range(len(HAND_SCHEDULES))))
    assert refusals.count("already has one") == len(HAND_SCHEDULES)

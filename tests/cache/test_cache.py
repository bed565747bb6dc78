"""The cache of plans: what is a hit, what is a miss, and that a hit is the same plan."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import halide as hl
import numpy as np
import pytest
from support import zoo
from support.commands import command

import schedopt
from schedopt.api.arguments import problem_of
from schedopt.bridge.serialized.fingerprint import fingerprint
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cache import key
from schedopt.cache.folder import CacheFolder
from schedopt.report.data import plan_data

SIZE = (96, 64)


def build(change=lambda **_: None, weight=3, scheduled=True):
    """Nothing here has a name of its own, apart from `out`, so every name drifts from one build to the next."""
    x, y, image, gain = hl.Var(), hl.Var(), hl.ImageParam(hl.Int(32), 2), hl.Param(hl.Int(32))
    rows, total, out, r = hl.Func(), hl.Func(), hl.Func("out"), hl.RDom([(0, 3)])
    gain.set(2)
    shared = image[x, y] * gain + 1
    rows[x, y] = shared * shared + weight
    total[x, y] = hl.sum(rows[x, y + r.x])
    out[x, y] = total[x, y] + total[x + 1, y]
    if scheduled:
        total.compute_root().vectorize(x, 4)
        rows.store_root().compute_at(total, y)
    change(x=x, y=y, image=image, gain=gain, rows=rows, total=total, out=out)
    return out, image, gain


def digest(pipeline):
    return fingerprint(Snapshot.of(pipeline)).digest


def no_search():
    return mock.patch("schedopt.api.optimize.Competition", side_effect=AssertionError("it searched"))


def test_the_hash_does_not_drift_with_names():
    assert len({digest(build()[0]) for _ in range(12)}) == 1


@pytest.mark.parametrize("name", zoo.FEATURES)
def test_each_feature_hashes_alike_when_built_again(name):
    assert digest(zoo.build(name)) == digest(zoo.build(name))


CHANGES = [
    lambda rows, y, **_: rows.fold_storage(y, 4),
    lambda rows, y, **_: rows.fold_storage(y, 8),
    lambda rows, x, **_: rows.align_storage(x, 64),
    lambda rows, x, y, **_: rows.reorder_storage(y, x),
    lambda rows, x, **_: rows.align_bounds(x, 16),
    lambda rows, **_: rows.store_in(hl.MemoryType.Stack),
    lambda rows, **_: rows.async_(),
    lambda rows, **_: rows.in_(),
    lambda total, y, **_: total.parallel(y),
    lambda total, y, **_: total.split(y, y, hl.Var(), 4),
    lambda total, y, **_: total.split(y, y, hl.Var(), 8),
    lambda total, y, **_: total.split(y, y, hl.Var(), 8, hl.TailStrategy.RoundUp),
    lambda total, gain, **_: total.specialize(gain > 1),
    lambda total, gain, **_: total.specialize(gain > 2),
    lambda out, x, **_: out.set_estimate(x, 0, 100),
    lambda out, **_: out.output_buffer().dim(0).set_min(0),
    lambda image, **_: image.dim(0).set_stride(hl.Expr()),
    lambda image, **_: image.dim(0).set_stride(3),
    lambda image, **_: image.dim(1).set_estimate(0, 70),
    lambda image, **_: image.set_host_alignment(64),
    lambda gain, **_: gain.set(3),
    lambda gain, **_: gain.set_range(0, 9),
]


def test_each_change_to_the_pipeline_changes_the_hash():
    pipelines = [build()[0], build(weight=4)[0], build(scheduled=False)[0], *(build(item)[0] for item in CHANGES)]
    pipelines.append(hl.Pipeline((built := build())[0]))
    pipelines[-1].add_requirement(built[2] > 0)
    assert len(set(map(digest, pipelines))) == len(pipelines)


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize(
    ("read", "matters"),
    [
        (lambda table, x: table[x] * 2, False),
        (lambda table, x: hl.lambda_func(x, x)[x * hl.clamp(table[hl.Expr(0)], 1, 9)], True),
        (lambda table, x: hl.lambda_func(x, x)[hl.clamp(table[x], 1, 9)], True),
    ],
)
def test_pixels_count_only_where_they_can_change_a_size(read, matters, embedded):
    def hashed(value, length=8):
        array, x, out = np.full(length, value, np.int32), hl.Var("x"), hl.Func("out")
        table = buffer = hl.Buffer(array)
        if not embedded:
            (table := hl.ImageParam(hl.Int(32), 1, "table")).set(buffer)
        out[x] = read(table, x)
        return digest(out)

    assert hashed(1) == hashed(1) != hashed(1, length=9)
    assert (hashed(1) != hashed(2)) == matters


@pytest.mark.parametrize("options", [{}, {"sizes": [SIZE, (8, 900)]}, {"target": "host-cuda", "moves": ["order"]}])
def test_a_hit_is_the_same_plan_and_lowers_nothing(tmp_path, options):
    options = {"sizes": SIZE, **options}
    schedopt.optimize_schedule(build()[0], **options, cache=tmp_path / "new" / "folder")
    out = build()[0]
    fresh = schedopt.optimize_schedule(out, **options)
    with no_search(), mock.patch("schedopt.problem.problem.Lowered", side_effect=AssertionError("it lowered")):
        hit = schedopt.optimize_schedule(out, **options, cache=tmp_path / "new" / "folder")
        assert (plan_data(hit), str(hit), hit.after) == (plan_data(fresh), str(fresh), fresh.after)
        assert hit.pipeline.defined()
    assert hit.footprint_at((50, 50)) == fresh.footprint_at((50, 50))


def test_a_hit_computes_with_the_new_builds_inputs(tmp_path):
    schedopt.optimize_schedule(build(scheduled=False)[0], SIZE, cache=tmp_path)
    out, image, _ = build(scheduled=False)
    with no_search():
        plan = schedopt.optimize_schedule(out, SIZE, cache=tmp_path)
    pixels = np.arange(66 * 97, dtype=np.int32).reshape(66, 97) % 50
    image.set(buffer := hl.Buffer(pixels))
    rows = (np.asarray(buffer) * 2 + 1) ** 2 + 3
    total = rows[:-2] + rows[1:-1] + rows[2:]
    assert plan.schedule.directives
    assert np.array_equal(plan.pipeline.realize(list(SIZE)), total[:, :-1] + total[:, 1:])
    assert len(plan.dispatcher()) == 1


def test_each_option_has_its_own_entry(tmp_path):
    def entries(**options):
        out, _, gain = build()
        options = {
            "sizes": SIZE,
            "threads": 2,
            "params": {gain.name(): options.pop("gain", 1)},
            "moves": ["order"],
            **options,
        }
        schedopt.optimize_schedule(out, **options, cache=tmp_path)
        return len(list(tmp_path.iterdir()))

    others = {"sizes": (97, 64), "threads": 3, "gain": 5, "target": "host-strict_float", "locality": 0.1, "effort": 2}
    others |= {"moves": [], "memory_limit": "1MiB", "schedule": "out.unroll(args[0], 2)"}
    assert [entries(), entries()] == [1, 1]
    assert [entries(**{name: value}) for name, value in others.items()] == list(range(2, 2 + len(others)))
    assert entries(memory_limit=1 << 20) == entries(moves="order") == 1 + len(others)


def test_an_entry_of_another_version_is_a_miss(tmp_path):
    package = tmp_path / "schedopt"
    (package / "cache").mkdir(parents=True)
    versions = set()
    for name in ("cache/key.py", "weights.toml", "search.py"):
        (package / name).write_text("changed")
        with mock.patch("schedopt.cache.store.__file__", str(package / "cache" / "store.py")):
            versions.add(key.our_version.__wrapped__())
    problem = problem_of(build()[0], SIZE, None, None, None)
    with mock.patch.object(key, "our_version", versions.pop):
        assert len({key.key_of(problem, ()).digest for _ in range(3)}) == 3


def test_a_damaged_entry_is_a_miss_and_is_written_again(tmp_path):
    schedopt.optimize_schedule(build(weight=7)[0], (8, 8), cache=tmp_path / "other")
    first = str(schedopt.optimize_schedule(build()[0], SIZE, cache=tmp_path / "plans"))
    (entry,), (other,) = (tmp_path / "plans").iterdir(), (tmp_path / "other").iterdir()
    whole = entry.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for damaged in (b"", whole[:200], flipped, other.read_bytes(), pickle.dumps(first)):
        entry.write_bytes(damaged)
        assert str(schedopt.optimize_schedule(build()[0], SIZE, cache=tmp_path / "plans")) == first
        assert entry.read_bytes() != damaged


def test_a_missed_limit_is_remembered(tmp_path):
    def message():
        with pytest.raises(schedopt.MemoryLimitError) as caught:
            schedopt.optimize_schedule(build()[0], SIZE, memory_limit=1, moves=["order"], cache=tmp_path)
        return str(caught.value), caught.value.plan.after.peak_bytes

    first = message()
    with no_search():
        assert message() == first


def test_builds_that_share_a_folder_never_see_half_an_entry(tmp_path):
    with mock.patch.object(CacheFolder, "write", autospec=True, side_effect=CacheFolder.write) as write:
        schedopt.optimize_schedule(build()[0], SIZE, cache=tmp_path)
    folder, name, entry = write.call_args.args

    def write_and_read(_):
        folder.write(name, entry)
        return folder.read(name)

    with ThreadPoolExecutor(4) as pool:
        assert all(found == entry for found in pool.map(write_and_read, range(60)))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_that_cannot_be_written_costs_only_a_warning(tmp_path):
    full = mock.patch("pathlib.Path.mkdir", side_effect=OSError(28, "No space left"))
    with full, pytest.warns(schedopt.SchedoptWarning, match="not kept.*No space"):
        assert schedopt.optimize_schedule(build()[0], SIZE, cache=tmp_path).after.peak_bytes


def test_the_commands_share_a_folder_that_may_be_moved(tmp_path):
    first = command("optimize", "blur", "--size", "64x48", "--cache", tmp_path / "a")
    shutil.move(tmp_path / "a", tmp_path / "b")
    with no_search():
        assert command("optimize", "blur", "--size", "64x48", "--cache", tmp_path / "b").out == first.out != ""
        assert command("emit", "blur", "--size", "64x48", "--no-verify", "--cache", tmp_path / "b").status == 0


def memoized():
    """A memoized Func stays whole, so only a new schedule can store less."""
    x, y = hl.vars("x y")
    rows, out = hl.funcs("rows out")
    rows[x, y] = hl.sin(hl.f32(x * y))
    out[x, y] = rows[x, y] + rows[x, y + 1]
    rows.compute_root().vectorize(x, 4).memoize()
    return out


def test_a_plan_that_replaces_the_authors_schedule_comes_back_as_one(tmp_path):
    options = {"sizes": (500, 900), "memory_limit": "200KiB", "threads": 2}
    first = schedopt.optimize_schedule(memoized(), **options, cache=tmp_path)
    with no_search():
        hit = schedopt.optimize_schedule(memoized(), **options, cache=tmp_path)
    assert hit.replaces_schedule
    assert hit.schedule.made_for.bare
    assert schedopt.analyze(hit.pipeline, (500, 900), threads=2).peak_bytes == first.after.peak_bytes
    with pytest.raises(schedopt.MemoryLimitError, match="leave the pipeline unscheduled"):
        schedopt.optimize_in_place(memoized(), **options, cache=tmp_path)

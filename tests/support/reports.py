"""Made-up results, so that the reports are tested without lowering anything."""

from types import SimpleNamespace

from schedopt.api.schedule import Schedule
from schedopt.ir.case import Case
from schedopt.ir.trace import Allocation
from schedopt.results.footprint import Footprint, Lifetime, LoopLevel
from schedopt.results.placement import Placement
from schedopt.results.predicted_time import PredictedTime

MIB = 1 << 20
HOSTILE = (
    "<script>document.title='ran'</script>",
    "</svg><img src=x onerror=document.title='ran'>",
    "a\"b'c&amp;",
    "$\\frac{1}{$",
    "{{7*7}}",
    "画像",
    "bell\a\u202e\udcff",
    "L" * 300,
)


def footprint_of(spans, levels=None):
    """`spans` maps each buffer to its MiB, first step and last step."""
    lives = tuple(Lifetime(name, mib * MIB, "heap", 1, "root", start, end) for name, (mib, start, end) in spans.items())
    steps = (*sorted(spans, key=lambda name: spans[name][1]), "out")
    alive = ([life for life in lives if life.start <= step <= life.end] for step in range(len(steps)))
    at_peak = max(alive, key=lambda found: sum(life.bytes for life in found))
    peak = sum(life.bytes for life in at_peak)
    return Footprint(
        peak_bytes=peak,
        heap_bytes=peak,
        stack_bytes=0,
        device_bytes=0,
        reuse_distance=peak / 2,
        work=1000,
        case=Case({"out": ((0, 640), (0, 480))}),
        steps=steps,
        lifetimes=lives,
        live_at_peak=tuple(Allocation(life.name, life.bytes, "heap") for life in at_peak),
        levels=levels or (LoopLevel("root", "", tuple((step,) for step in steps)),),
    )


def chain(names, reach):
    return footprint_of({name: (1 + at % 3, at, min(at + reach, len(names))) for at, name in enumerate(names)})


def plan_of(names):
    before, after = chain(names, 5), chain(names, 1)
    return SimpleNamespace(
        before=before,
        after=after,
        lower_bound=after.peak_bytes,
        optimal=True,
        before_is_root=False,
        time=PredictedTime(dict.fromkeys(names, 0.002), dict.fromkeys(names, 0.001), before_is_root=False),
        time_ratio=0.5,
        memory_limit=None,
        moves=("order",),
        notes=(),
        cases=(),
        flips=(),
        schedule=Schedule.parse("f.compute_root()"),
        stored=[Placement(life.name, life.bytes, f"because of {life.name}", "root") for life in after.lifetimes],
        recomputed=(),
        inlined=(),
        arena_or_obstacle="the plan is made up",
    )

"""Profiles a candidate, and sets the prediction beside each figure."""

from collections import Counter
from collections.abc import Mapping

from schedopt.bridge.runtime.child import Child
from schedopt.bridge.runtime.profiler import OVERHEADS, Sampled, compile_for_profiling, sampled
from schedopt.cost.scheduled_loops import stored_readers
from schedopt.driver.measuring import job_for, measured
from schedopt.driver.predicted_time import seconds_of
from schedopt.problem.problem import Candidate
from schedopt.profiling.findings import findings
from schedopt.report.profile import Profile
from schedopt.results.profile import FuncProfile

_SECONDS = 1.0  # The profiler takes a sample each millisecond.


def profiled(candidate: Candidate, timeout: float) -> Profile:
    """Runs the size case with the most points. The profiler slows a run, so it gives only each Func's share."""
    index = candidate.problem.largest_case
    predicted, trace = candidate.footprints[index], candidate.traces[index]
    plain = measured(candidate, None, timeout, predicted)  # This fails with a message where the profiler would abort.
    with Child("the profiled run", timeout, predicted.case.threads) as child:
        compile_for_profiling(child, job_for(candidate, predicted))
        rows = sampled(child, _SECONDS)
    planned, unseen = Counter[str](), Counter[str]()
    for name, allocation in trace.allocations().items():
        planned[allocation.func] += allocation.bytes
        unseen[allocation.func] += allocation.bytes if allocation.memory != "heap" or name in trace.kept else 0
    expected, funcs = _with_register_tiles(candidate, rows), {}
    for name in rows.keys() & candidate.graph.funcs.keys() | set(candidate.cycles):
        row, label = rows.get(name, Sampled()), candidate.labels.of.get(name, name)
        peak = unseen[name] if trace.gpu else row.heap_bytes or unseen[name]
        funcs[name] = FuncProfile(
            label, row.share * plain.seconds, peak, expected.get(label, 0.0), planned[name], row.allocations
        )
    overheads = {name: rows[name].share * plain.seconds for name in rows if name not in funcs and rows[name].share}
    funcs = dict(sorted(funcs.items(), key=lambda item: (-item[1].seconds, item[1].name)))
    found = findings(candidate, funcs, plain.seconds, overheads.get(OVERHEADS["halide_malloc"], 0.0))
    return Profile(tuple(funcs.values()), overheads, tuple(found), plain, predicted)


def _with_register_tiles(candidate: Candidate, rows: Mapping[str, Sampled]) -> dict[str, float]:
    """Returns the predicted seconds by label. A register tile is priced with its reader, so they share as measured."""
    graph, labels, expected = candidate.graph, candidate.labels.of, dict(seconds_of(candidate))
    tiles: dict[str, list[str]] = {}
    for name in (name for name in graph.order if name in rows and name not in candidate.cycles):
        for reader in stored_readers(graph, name, candidate.cycles)[:1]:
            tiles.setdefault(reader, []).append(name)
    for reader, names in tiles.items():
        shares = {name: rows.get(name, Sampled()).share for name in (reader, *names)}
        if total := sum(shares.values()):
            seconds = expected.get(labels.get(reader, reader), 0.0)
            expected |= {labels.get(name, name): seconds * share / total for name, share in shares.items()}
    return expected

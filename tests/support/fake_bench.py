"""An executor that runs nothing. It answers each heat with times that follow from the schedules themselves."""

import itertools
import math
from concurrent.futures import Executor, Future

import halide as hl
from support.halide_runs import x, y

from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.results.tuning import Processor
from schedopt.tuning.heats import HeatResult, Timing

PROCESSOR = Processor("a made-up processor", 2, "x86-64-linux")
SETTING = {"sizes": (512, 512), "target": "x86-64-linux-avx2", "threads": 2}


def two_blurs():
    image, rows, out = hl.ImageParam(hl.Float(32), 2, "image"), hl.Func("rows"), hl.Func("out")
    rows[x, y] = hl.sqrt(image[x, y] + image[x + 1, y] + image[x + 2, y])
    out[x, y] = rows[x, y] + rows[x, y + 1] + rows[x, y + 2]
    return out


def likes_serial_loops(graph):
    """The cost model is sure that threads pay. On this machine they do not."""
    has_threads = any(stage.has_loops("parallel") for func in graph.funcs.values() for stage in func.stages)
    return 0.002 if has_threads else 0.001


def likes_whole_buffers(graph):
    return 0.001 * (
        2 - any(func.compute.var == "__root" for func in graph.funcs.values() if func.name not in graph.outputs)
    )


class FakeBench(Executor):
    """`in_rematch` gives the times of a rematch, and `processors` are the machines that take turns to answer."""

    def __init__(self, seconds, in_rematch=None, processors=(PROCESSOR,), errors=()):
        self._seconds, self._in_rematch = seconds, in_rematch or seconds
        self._processors, self._errors = itertools.cycle(processors), iter(errors)
        self.heats = []

    def submit(self, _, heat):
        future, seconds = Future(), self._in_rematch if heat.is_rematch else self._seconds
        self.heats.append(heat)
        if error := next(self._errors, None):
            future.set_exception(error)
            return future

        def times(entrant):
            found = seconds(Snapshot.load((entrant or heat.yardstick).data).graph)
            return (found,) * 9 if isinstance(found, float) and math.isfinite(found) else found

        outcomes = [times(entrant) for entrant in heat.entrants]
        outcomes = [each if isinstance(each, str) else Timing(each, times(None), 0.1, 0, 0) for each in outcomes]
        processor = next(self._processors)
        future.set_result(HeatResult(processor, processor.name, tuple(outcomes)))
        return future

    @property
    def entered(self):
        return [entrant for heat in self.heats if not heat.is_rematch for entrant in heat.entrants if entrant]

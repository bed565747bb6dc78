"""Plans the variants of a compiled function, holds them to its memory limit, and links them into one library."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from schedopt.api.emit import read_targets
from schedopt.api.optimize import plan_for
from schedopt.api.schedule import Schedule
from schedopt.api.stream import stream
from schedopt.bridge.environment import is_gpu, with_large_buffers
from schedopt.bridge.runtime.aot import Recipe
from schedopt.bridge.runtime.linking import feature_numbers
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.streaming.algorithm import Placed
from schedopt.cache.code import library_of
from schedopt.calling.axes import Order, orders_of
from schedopt.calling.preparing import Run
from schedopt.calling.variants import Cover, Situation, Variant, situation_of
from schedopt.errors import MemoryLimitError
from schedopt.ir.case import Box, Case, extents
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.replay.fitting import replayed
from schedopt.units import format_bytes, parse_limit

if TYPE_CHECKING:
    from schedopt.compiling.source import PipelineSource

_SMALLER_CALLS = 256
_HOPELESS = 50  # times the time with every Func stored whole
_SHORT = 70  # Vectors, tiles and specializations behave differently below about this extent.


class Planner:
    def __init__(self, source: "PipelineSource") -> None:
        self._source, self._request = source, source.request
        self._halide_names = {own: name for name, own in source.names.items()}
        self._problems: dict[str, Problem] = {}
        self._candidates: dict[tuple[str, str, str], Candidate] = {}

    @deep
    def required(self, situation: Situation) -> Mapping[str, Box]:
        problem = self._problem(situation, self._source.target_of(situation))
        needed = problem.as_written.lowered.required(self._case(situation))
        return {self._source.names.get(name, name): box for name, box in needed.items()}

    @deep
    def variant_for(self, situation: Situation) -> Variant:
        """Returns a variant that is found to keep the limit in this call too, or else a new one."""
        for variant in self._source.variants:
            if (
                variant.suits(situation)
                and variant.covers
                and (cover := self._cover(variant, situation, [self._source.target_of(variant)]))
            ):
                return variant._replace(covers=(*variant.covers, cover))
        return self._planned(situation)

    def _planned(self, situation: Situation) -> Variant:
        target, request = self._source.target_of(situation), self._request
        case = self._case(situation)
        sizes: Any = [{**case.outputs, **case.inputs}]
        if request.sizes and not self._source.variants:
            sizes = [*self._stated_sizes(), *sizes * (request.options.memory_limit is not None)]
        base = self._problem(situation, target)
        problem = Problem(
            base.snapshot, sizes, case.params, target, request.threads, self._partial(situation).directives
        )
        plan = plan_for(problem, replace(request.options, moves=None) if situation.is_bare else request.options)
        if plan.memory_limit is not None and self._source.can_stream and _is_hopeless(plan.candidate):
            raise MemoryLimitError("only a plan that computes its Funcs many times over keeps the limit", plan)
        points = max(
            math.prod(extents(box)) for each in problem.cases for box in (*each.inputs.values(), *each.outputs.values())
        )
        variant = Variant(
            situation.layout,
            situation.is_large,
            points,
            str(plan.schedule),
            plan.after.peak_bytes,
            plan.before.peak_bytes,
            Cover(*situation[:3]),
            is_bare=situation.is_bare,
        )
        self._candidates[self._key(variant, target)] = plan.candidate
        if request.options.memory_limit is None:
            return variant
        if not (cover := self._cover(variant, situation, [target])):
            raise MemoryLimitError(f"no plan was found that keeps the limit of {request.options.memory_limit}", plan)
        return variant._replace(covers=(cover,))

    @deep
    def recipe(self, variant: Variant) -> Recipe:
        """The code takes every argument of the signature, in its order, even one that the schedule has left unused."""
        target = self._source.target_of(variant)
        parameters = self._problem(variant, target).snapshot.parameters
        declared = [parameters[self._halide_names[item.name]] for item in self._source.signature.arguments]
        return Recipe.of(self._candidate(variant, target).snapshot, declared)

    def streaming(self, situation: Situation, orders: Mapping[str, Order]) -> Run:
        signature, request, names = self._source.signature, self._request, self._halide_names
        owners = [item.name for item in signature.inputs] + [
            item.name for item in signature.outputs for _ in item.types
        ]
        boxes, count = {**situation.inputs, **situation.outputs}, len(signature.inputs)
        axes = {names[name]: range(len(box))[::-1] for name, box in boxes.items()}
        limit = self._limit(situation, request.target)

        def run(arrays: Sequence[np.ndarray], _: object, values: Sequence[Any]) -> None:
            placed = [
                Placed(array.transpose(orders[owner]), tuple(low for low, _ in boxes[owner]))
                for owner, array in zip(owners, arrays, strict=True)
            ]
            inputs = {names[owner]: array for owner, array in zip(owners[:count], placed, strict=False)}
            params = {names[item.name]: value for item, value in zip(signature.arguments[count:], values, strict=True)}
            options = {"target": request.target, "axes": axes, "cache": request.cache}
            stream(
                self._source.snapshot, inputs, placed[count:], limit, params, request.threads, None, False, **options
            )

        return run

    @deep
    def library(self, name: str, target: str | None) -> tuple[bytes, dict[str, Any]]:
        source, request = self._source, self._request
        if not source.variants:
            source.keep(self.variant_for(self._usual_situation(request.axes)))
        # Any other layout can be copied into a planar one, and the bare algorithm serves where an author's cannot.
        for is_bare in dict.fromkeys([False, source.has_own_schedule]):
            if all(
                item.is_bare != is_bare or any(".extent." in field for field in item.layout) for item in source.variants
            ):
                planar = self._usual_situation(None, source.variants[-1].first_call)
                source.keep(self._planned(planar._replace(is_bare=is_bare)))
        targets = [request.target] if target is None else read_targets(target)
        if any(variant.is_large for variant in source.variants):
            targets = list(map(with_large_buffers, targets))
        variants = {
            f"schedopt_{name}_{number}": self._checked_on(variant, targets)
            for number, variant in enumerate(source.variants)
        }
        manifest = {
            "signature": source.signature.as_data(),
            "targets": targets,
            "features": feature_numbers(targets[-1]),
            "uses_device": is_gpu(targets[0]),
            "threads": request.threads if request.keeps_threads else 0,
            "has_limit": request.options.memory_limit is not None,
            "variants": {symbol: variant._asdict() for symbol, variant in variants.items()},
        }
        return library_of(source.store, {key: self.recipe(item) for key, item in variants.items()}, targets), manifest

    def _stated_sizes(self) -> list[Any]:
        return [_renamed(case.boxes, self._halide_names) or case.extents for case in self._request.sizes]

    def _usual_situation(self, axes: Any, like: Cover | None = None) -> Situation:
        """Returns a call on dense arrays, at the sizes of `like`, or else those that were stated or estimated."""
        source, request, names = self._source, self._request, self._source.names
        if like is None:
            params = _renamed(request.params, self._halide_names)
            sizes = self._stated_sizes()[0] if request.sizes else None
            case = Problem(source.snapshot, sizes, params, request.target, request.threads).cases[0]
            like = Cover(_renamed(case.inputs, names), _renamed(case.outputs, names), _renamed(case.params, names))
        orders, strides = orders_of(source.signature, {}, axes)[0], dict[str, tuple[int, ...]]()
        for owner, box in {**like.inputs, **like.outputs}.items():
            by_axis = [box[::-1][at][1] for at in np.argsort(orders[owner])]
            steps = tuple(math.prod(by_axis[axis + 1 :]) for axis in orders[owner][::-1])
            strides |= dict.fromkeys(getattr(source.signature.buffer(owner), "buffers", [owner]), steps)
        return situation_of(source.signature, like.inputs, like.outputs, like.params, strides)

    def _checked_on(self, variant: Variant, targets: Sequence[str]) -> Variant:
        """Another processor has other vectors, and so other peaks."""
        covers = []
        for old in variant.covers:
            situation = Situation(
                old.inputs, old.outputs, old.params, variant.layout, variant.is_large, variant.is_bare
            )
            if not (cover := self._cover(variant, situation, targets)):
                raise MemoryLimitError(
                    f"on {','.join(targets)} the schedule passes the limit of {format_bytes(old.limit)}; "
                    "pass one target to compile, and save a library for each"
                )
            covers.append(cover)
        return variant._replace(covers=covers)

    def _problem(self, like: Situation | Variant, target: str) -> Problem:
        """Returns the pipeline with the constraints of a layout. It is for lowering, and has no sizes of its own."""
        layout = like.layout
        if (key := repr((sorted(layout.items()), like.is_bare, target))) not in self._problems:
            fields = {}
            for field, value in layout.items():
                head, _, rest = field.partition(".")
                fields[f"{self._halide_names[head]}.{rest}"] = value
            schedule, snapshot = self._partial(like), Snapshot.load(self._request.data, self._request.settings)
            snapshot = snapshot.unscheduled() if like.is_bare else schedule.base_of(snapshot)
            schedule.check_base(snapshot)
            threads = self._request.threads
            self._problems[key] = Problem(
                snapshot.constrained(fields), None, None, target, threads, schedule.directives
            )
        return self._problems[key]

    def _partial(self, like: Situation | Variant) -> Schedule:
        return Schedule.parse("" if like.is_bare else self._request.schedule)

    def _key(self, variant: Variant, target: str) -> tuple[str, str, str]:
        return repr((sorted(variant.layout.items()), variant.is_bare)), variant.schedule, target

    def _candidate(self, variant: Variant, target: str) -> Candidate:
        if (key := self._key(variant, target)) not in self._candidates:
            schedule = Schedule.parse(variant.schedule)
            snapshot = schedule.base_of(self._problem(variant, target).snapshot)
            directives = replayed(snapshot, schedule.directives, strict=True, target=target).applied
            self._candidates[key] = Candidate(Problem(snapshot, None, None, target, self._request.threads), directives)
        return self._candidates[key]

    def _case(self, situation: Situation) -> Case:
        inputs, outputs, params = (_renamed(part, self._halide_names) for part in situation[:3])
        return Case(outputs, inputs, params, self._request.threads)

    def _limit(self, situation: Situation, target: str) -> int:
        limit = self._request.options.memory_limit
        if isinstance(limit, str):  # a share of what the pipeline as written takes at this size
            reference = self._problem(situation, target).reference
            return parse_limit(limit, reference.lowered.trace(self._case(situation)).peak_bytes)
        return limit or 0

    def _cover(self, variant: Variant, situation: Situation, targets: Sequence[str]) -> Cover | None:
        """Returns the calls like this one in which the variant keeps the limit, or None if it does not in this one."""
        case, limit = self._case(situation), self._limit(situation, targets[0])
        lowered = [self._candidate(variant, target).lowered for target in targets]
        if (peak := max(each.trace(case).peak_bytes for each in lowered)) > limit:
            return None
        deciding = [self._source.names[name] for name in lowered[0].deciding_inputs if name in case.params]
        smaller = math.inf
        if not is_gpu(targets[0]) and not any(func.extern for func in self._source.snapshot.graph.funcs.values()):
            smaller = max(int(each.rough_peaks(_smaller_calls(case), _SMALLER_CALLS).max()) for each in lowered)
        most = max(peak, int(smaller)) if smaller <= limit else peak
        return Cover(situation.inputs, situation.outputs, situation.params, deciding, smaller <= limit, most, limit)


def _is_hopeless(candidate: Candidate) -> bool:
    """A scan can run again for each strip or pixel that reads it. That fits any limit, but streaming is faster."""
    problem = candidate.problem
    return sum(candidate.cycles.values()) > _HOPELESS * sum(problem.reference.cycles.values())


def _renamed(values: Any, names: Mapping[str, str]) -> dict[str, Any]:
    return {names[name]: value for name, value in values.items()}


def _smaller_calls(case: Case) -> Case:
    """Returns many calls as one case of arrays. A smaller size may take more, in a specialization or a loop's tail."""
    rank = max(map(len, (*case.outputs.values(), *case.inputs.values())))
    random = np.random.default_rng(0)
    kinds, shares = random.integers(0, 4, (rank, _SMALLER_CALLS)), random.random((rank, _SMALLER_CALLS))

    def smaller(box: Box) -> Any:
        sides = [
            np.choose(kind, [n, n * share + 1, _SHORT * share + 1, n - _SHORT * share]).clip(1, n).astype(np.int64)
            for (_, n), kind, share in zip(box, kinds, shares, strict=False)
        ]
        return tuple(zip((low for low, _ in box), sides, strict=True))

    outputs, inputs = ({name: smaller(box) for name, box in part.items()} for part in (case.outputs, case.inputs))
    return replace(case, outputs=outputs, inputs=inputs)

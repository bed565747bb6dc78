"""The Source of a Function that has its pipeline, and so can plan and compile whatever a call needs."""

import json
import pickle
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from schedopt.bridge.compiler_memory import release_compiler_pages
from schedopt.bridge.environment import is_cross, is_gpu, with_large_buffers
from schedopt.bridge.native import extern_digests
from schedopt.bridge.serialized.fingerprint import fingerprint
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cache.code import cached_code
from schedopt.cache.store import Store, digest_of
from schedopt.calling.axes import Order
from schedopt.calling.code import Code
from schedopt.calling.preparing import Run
from schedopt.calling.variants import Cover, Situation, Variant
from schedopt.errors import MemoryLimitError
from schedopt.ir.case import Box
from schedopt.ir.graph import Graph
from schedopt.problem.options import Options
from schedopt.sizing.signatures import python_names, signature_of

if TYPE_CHECKING:
    from schedopt.compiling.planning import Planner

_KEPT_SOURCES = 32


class Request(NamedTuple):
    """All that `compile` was asked for. It can cross to another process."""

    data: bytes
    settings: Settings
    options: Options
    target: str
    threads: int
    keeps_threads: bool  # whether a saved library uses this many threads on any machine
    has_own_schedule: bool  # an author's; a Plan for the bare algorithm serves every size
    schedule: str  # a partial schedule that every plan keeps
    sizes: Any  # to plan for, in place of the first call's
    params: Mapping[str, Any]  # the defaults, by the names that a caller uses
    origins: Mapping[str, int]  # the mins of the bound inputs, such as kernel.min.0, where they are not 0
    axes: Any
    cache: Any


class PipelineSource:
    """A list of variants is kept under a hash of the request, and each variant's code under a key of its own."""

    def __init__(self, request: Request, graph: Graph | None = None) -> None:
        """`graph` is that of the request's pipeline, if it has been read already."""
        self.request, self.store = request, Store(request.cache)
        self.snapshot = snapshot = Snapshot.load(request.data, request.settings)
        vars(snapshot).update({"graph": graph} if graph else {})
        self.names = python_names(snapshot.graph)
        signature = signature_of(snapshot.graph, snapshot.hints(), self.names)
        self.signature = signature._replace(constraints=signature.constraints.fixing(request.origins))
        problem = (request.options, request.target, request.threads, request.schedule, request.sizes)
        self._key = digest_of(fingerprint(snapshot, with_pixels=True).digest, extern_digests(snapshot.graph), problem)
        self.has_own_schedule = request.has_own_schedule
        self.variants: list[Variant] = []
        self._too_large: list[Cover] = []  # the calls for which no plan was found that keeps the limit
        self._codes: dict[str, Code] = {}
        self._read_variants()

    @cached_property
    def planner(self) -> "Planner":
        from schedopt.compiling.planning import Planner

        return Planner(self)

    def any_code(self, situation: Situation) -> Code | None:
        able = [variant for variant in self.variants if variant.accepts(situation)]
        return self._code(max(able, key=lambda variant: variant.merit(situation))) if able else None

    def required(self, situation: Situation) -> Mapping[str, Box]:
        return self.planner.required(situation)

    def variant_for(self, situation: Situation) -> tuple[Variant, Code]:
        variant = self._suiting(situation)
        if variant is None:
            self._read_variants()  # Another process may have planned it since.
            variant = self._suiting(situation) or self._planned(situation)
        return variant, self._code(variant)

    def streaming(self, situation: Situation, orders: Mapping[str, Order], error: MemoryLimitError) -> Run:
        if not self.can_stream:
            raise error
        return self.planner.streaming(situation, orders)

    def library(self, name: str, target: str | None) -> tuple[bytes, dict[str, Any]]:
        return self.planner.library(name, target)

    def keep(self, variant: Variant) -> Variant:
        """Adds a variant, or replaces the one that differs from it only in what it covers."""
        self.variants = [*(old for old in self.variants if self._code_key(old) != self._code_key(variant)), variant]
        self._write_variants()
        return variant

    def target_of(self, variant: Variant | Situation) -> str:
        return with_large_buffers(self.request.target) if variant.is_large else self.request.target

    def __reduce__(self) -> tuple[Any, ...]:
        return _source, (pickle.dumps(self.request),)

    def _suiting(self, situation: Situation) -> Variant | None:
        able = [variant for variant in self.variants if variant.suits(situation)]
        if self.request.options.memory_limit is not None:
            able = [variant for variant in able if variant.cover_of(situation)]
        return max(able, key=lambda variant: variant.merit(situation), default=None)

    def _planned(self, situation: Situation) -> Variant:
        if self.can_stream and any(known.is_within(situation) for known in self._too_large):
            raise MemoryLimitError("no plan was found that keeps the limit")
        try:
            return self.keep(self.planner.variant_for(situation))
        except MemoryLimitError:
            params = [
                item.name
                for item in self.signature.arguments
                if item.rank is None and (item.decides_regions or not item.type.is_float)
            ]
            self._too_large.append(Cover(*situation[:3], params))
            self._write_variants()
            raise

    @property
    def can_stream(self) -> bool:
        """Tiles get schedules of their own, on a CPU."""
        return not is_gpu(self.request.target) and self.request.options.moves is None and not self.request.schedule

    def _write_variants(self) -> None:
        self.store.write(self._key, json.dumps([[item._asdict() for item in self.variants], self._too_large]).encode())

    def _read_variants(self) -> None:
        variants, too_large = json.loads(self.store.read(self._key) or "[[], []]")
        kept, self._too_large = map(Variant.of_data, variants), [Cover(*item) for item in too_large] or self._too_large
        self.variants = list({self._code_key(variant): variant for variant in [*self.variants, *kept]}.values())

    def _code_key(self, variant: Variant) -> str:
        return digest_of(self._key, sorted(variant.layout.items()), variant.is_large, variant.is_bare, variant.schedule)

    def _code(self, variant: Variant) -> Code:
        if (key := self._code_key(variant)) not in self._codes:
            if is_gpu(self.request.target) or is_cross(self.request.target):
                from schedopt.bridge.device import prepare_to_run

                prepare_to_run(self.request.target)
            outputs = sum(len(output.types) for output in self.signature.outputs)
            self._codes[key] = cached_code(
                self.store,
                key,
                lambda: self.planner.recipe(variant),
                self.target_of(variant),
                self.request.threads,
                outputs,
            )
            release_compiler_pages()
        return self._codes[key]


@lru_cache(_KEPT_SOURCES)
def _source(request: bytes) -> PipelineSource:
    """A worker may get the same function with each task, and should read it once."""
    return PipelineSource(pickle.loads(request))

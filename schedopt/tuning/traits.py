"""Describes a schedule by its traits, each weighed by the share of the time that it can affect."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping

import msgspec

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.regions import volume
from schedopt.cost.operations import repeats
from schedopt.moves.place.backend import Fusion
from schedopt.moves.place.cpu.inner_loops import definitions
from schedopt.moves.place.decisions import Decisions, Tiling
from schedopt.moves.place.space import Space

# How far each kind of trait may move the time of what it touches, beyond what the cost model says.
_PLACE, _INNER_LOOPS, _SHARING, _DOUBLING, _OWN = 0.16, 0.1, 0.06, 0.03, 0.015
_LEAST_SHARE = 0.003


def traits_of(
    space: Space, decisions: Decisions, shares: Mapping[str, float], share_around: Callable[[str], float]
) -> dict[Hashable, float]:
    """`shares` are those of its own groups. `share_around` gives that of the untuned group around any Func."""
    traits: dict[Hashable, float] = {decisions.setting: _SHARING}
    for output, loops in decisions.groups:
        fusion, share = space.fusion(decisions, output), shares[output]
        traits[fusion, loops] = _OWN * share
        work = _work(space, fusion) if loops.inner_loops else {}
        for name, stages in zip(fusion.funcs, loops.inner_loops, strict=False):
            for number, stage in enumerate(stages):
                traits[name, number, stage] = _INNER_LOOPS * share * math.sqrt(work.get((name, number), 0))
        own = [work.get((output, number), 1.0) for number in range(len(loops.tilings))]
        for number, tiling in enumerate(loops.tilings):
            weight = share * math.sqrt(own[number] / sum(own))
            traits |= {(output, number, trait): weight * size for trait, size in _traits_of_tiles(tiling)}
    for name, decision in decisions.funcs:
        traits[name, decision] = _PLACE * share_around(name) / len(decisions.funcs) ** 0.25
    return traits


def _work(space: Space, fusion: Fusion) -> dict[tuple[str, int], float]:
    """Returns a rough share of its group's work for each stage."""
    facts = space.facts
    work = {
        (name, stage.number): min(1e30, volume(facts.regions.whole[name].loops[stage.number].values()))
        * _operations(facts, facts.bodies.of(*stage))
        for name in fusion.funcs
        for stage in definitions(facts, fusion, name)
    }
    total = sum(work.values()) or 1
    return {stage: max(_LEAST_SHARE, float(each / total)) for stage, each in work.items()}


def _operations(facts: PipelineFacts, body: Body) -> float:
    """An inlined reduction is taken to repeat the whole body."""
    steps = [repeats(facts, term.factors) for term in body.terms if term.op == "reduce"]
    return len(body.terms) * min(1e9, max(steps, default=1))


def _traits_of_tiles(tiling: object) -> Iterator[tuple[Hashable, float]]:
    """A size has a trait for each halving that leads to it, so that near sizes share most of theirs."""
    if not isinstance(tiling, Tiling):
        yield tiling, _INNER_LOOPS
        return
    for var, size in tiling.sizes:
        yield from (((var, power), _DOUBLING) for power in range(round(math.log2(size)), 11))
    yield from ((item, _SHARING) for item in msgspec.structs.asdict(tiling).items() if item[0] != "sizes")

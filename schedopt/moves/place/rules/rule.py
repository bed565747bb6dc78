"""What a rule is."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.space import Space


def producers_first(space: Space, names: Collection[str]) -> list[str]:
    return sorted(names, key=space.facts.rank.__getitem__)


def consumers_first(space: Space, names: Collection[str]) -> list[str]:
    return producers_first(space, names)[::-1]


class Rule(NamedTuple):
    """One kind of change to a schedule. Changes that pay only together are made in one neighbour."""

    neighbours: Callable[[Space, Decisions, str], Iterable[Decisions]]  # the legal ones at one site
    sites: Callable[[Space, Collection[str]], Iterable[str]] = consumers_first  # given the Funcs that may change
    producers_adapt: bool = False  # whether the producers of what has changed take a step before it is judged
    least_gain: float = 0.0  # the share of the price of the groups that it touches that a change must save

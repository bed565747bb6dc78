"""What a schedule was made for: the pipeline that it starts from, the sizes, the machine and the limit."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from schedopt.errors import SchedoptWarning, ScheduleError
from schedopt.ir.case import Case
from schedopt.ir.graph import Graph
from schedopt.schedule.mismatch import listed
from schedopt.schedule.names import label_funcs, label_inputs

_Value = TypeVar("_Value")
_ANYWAY = "Schedule(schedule.directives) applies regardless"


@dataclass(frozen=True)
class MadeFor:
    """The facts under which a search chose a schedule. Its cases name buffers and Params by their labels."""

    bare: bool  # made for the bare algorithm, and not on top of its author's schedule
    target: str
    threads: int
    cases: tuple[Case, ...] = field(hash=False)
    limit: int | None = None
    peak: int | None = None  # predicted, and the highest over the cases
    generator_params: Mapping[str, str] = field(default_factory=dict, hash=False)  # as text, such as mode=fancy
    in_place: tuple[tuple[str, str], ...] | None = None  # each input with an output that may overwrite it, if known

    @classmethod
    def of(
        cls,
        graph: Graph,
        cases: Sequence[Case],
        target: str,
        limit: int | None,
        peak: int | None,
        in_place: Iterable[tuple[str, str]] = (),
    ) -> "MadeFor":
        """`graph` is the pipeline before the schedule is applied, and `cases` use Halide's names."""
        labels = _labels(graph)
        labelled = tuple(renamed_case(case, labels) for case in cases)
        pairs = tuple(sorted((labels[image], labels[output]) for image, output in in_place))
        return cls(not graph.is_scheduled, target, cases[0].threads, labelled, limit, peak, in_place=pairs)

    def cases_for(self, graph: Graph) -> list[Case]:
        """Returns the cases under the names that Halide gave to this build of the pipeline.

        Inputs and Params that the pipeline no longer has are left out, and those that it has gained are not added.
        Raises ScheduleError if its outputs are other ones, or if a buffer has another number of dimensions.
        """
        labels = _labels(graph)
        outputs = sorted(labels[name] for name in set(graph.outputs))
        ranks = {labels[name]: item.dimensions for name, item in graph.inputs.items()}
        ranks |= {labels[name]: len(graph.funcs[name].args) for name in graph.outputs}
        for case in self.cases:
            if sorted(case.outputs) != outputs:
                raise ScheduleError(
                    f"the schedule was made for the outputs {listed(sorted(case.outputs))}, but the pipeline has "
                    f"{listed(outputs)}; search for a new schedule, or correct its `size` line"
                )
            for label, box in {**case.inputs, **case.outputs}.items():
                if ranks.get(label, len(box)) != len(box):
                    raise ScheduleError(
                        f"the schedule was made for {len(box)} dimensions of {label}, but the pipeline has "
                        f"{ranks[label]}; search for a new schedule, or correct its `size` line"
                    )
        return [renamed_case(case, {label: name for name, label in labels.items()}) for case in self.cases]

    def check_base(self, graph: Graph, *, strict: bool = True) -> None:
        """Raises ScheduleError if the schedule would be stacked on one that it was meant to replace.

        The converse, a pipeline that lacks the schedule that this one builds on, is only a warning without `strict`.
        """
        if self.bare and graph.is_scheduled:
            raise ScheduleError(
                "this schedule was made for the bare algorithm, but the pipeline already has one (its author's, or "
                "this one applied before), and the two together can take far more memory; apply it to a pipeline that "
                f"is built with no schedule, or use `schedopt emit`, which drops the author's ({_ANYWAY})"
            )
        if not self.bare and not graph.is_scheduled:
            message = (
                "this schedule was made on top of its author's schedule, but the pipeline has none; apply the "
                f"author's first and leave out --unscheduled, or search for a new schedule ({_ANYWAY})"
            )
            if strict:
                raise ScheduleError(message)
            warnings.warn(message, SchedoptWarning, stacklevel=2)


def overlap_rule(in_place: Iterable[tuple[str, str]]) -> str:
    """Returns the sentences with which emitted source says which buffers may share memory."""
    allowed = "".join(f" But {output!a} may be the very buffer of {image!a}." for image, output in in_place)
    return f"No output may overlap an input.{allowed}"


def _labels(graph: Graph) -> dict[str, str]:
    funcs = label_funcs(graph).of
    return label_inputs(graph) | {name: funcs[name] for name in graph.outputs}


def renamed_case(case: Case, names: Mapping[str, str]) -> Case:
    """Returns the case with its buffers and Params renamed. Those that are not in `names` are left out."""

    def keyed(values: Mapping[str, _Value]) -> dict[str, _Value]:
        return dict(sorted((names[key], value) for key, value in values.items() if key in names))

    return replace(
        case,
        outputs=keyed(case.outputs),
        inputs=keyed(case.inputs),
        params=keyed(case.params),
        strides=keyed(case.strides),
    )

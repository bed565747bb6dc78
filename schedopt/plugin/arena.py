"""The CMake route to an arena. The plugin leaves its plans in a file, and a second step of the build compiles them.

The second step is needed because an autoscheduler is told neither the function's name nor the order of its arguments.
Both are in the header that the generator writes afterwards.
"""

import os
import pickle
import sys
from pathlib import Path

from schedopt.api.plan import Plan
from schedopt.bridge.arena.header import inputs_in, parameters_of
from schedopt.bridge.arena.library import Variant, compile_with_arena
from schedopt.bridge.runtime.aot import Recipe
from schedopt.bridge.runtime.written import read_header
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import SchedoptError
from schedopt.files import replacing, tidy_on_signals


def leave_plan(path: Path, target: str, plan: Plan) -> None:
    """Adds the plan for one target to the file. What an earlier run of the generator left there is dropped."""
    assert plan.arena
    generator, earlier = pickle.loads(path.read_bytes()) if path.exists() else (None, ())
    is_same_run = generator == os.getppid() and all(variant.target != target for variant in earlier)
    variants = [*(earlier if is_same_run else ()), Variant(target, Recipe.of(plan.candidate.snapshot, ()), plan.arena)]
    with replacing(path) as temporary:
        temporary.write_bytes(pickle.dumps((os.getppid(), variants)))


@tidy_on_signals()
def main() -> None:
    """The arguments are the file of plans, the function's name, its header, and the library and header to write."""
    plans, name, usual_header, library, header = sys.argv[1:]
    try:
        variants: list[Variant] = pickle.loads(Path(plans).read_bytes())[1]
        text = read_header(Path(usual_header))
        graphs = [Snapshot.load(variant.recipe.data).graph for variant in variants]
        outputs = sum(len(graphs[0].buffers_of(output)) for output in graphs[0].outputs)
        used = [item for graph in graphs for item in graph.inputs.values()]
        declared = tuple(inputs_in(parameters_of(text, name), used, outputs))
        variants = [variant._replace(recipe=variant.recipe._replace(declared=declared)) for variant in variants]
        code, whole_header = compile_with_arena(name, variants, as_objects=False, header=text)
        with replacing(Path(library)) as first, replacing(Path(header)) as second:
            first.write_bytes(code[""])
            second.write_bytes(whole_header)
    except (SchedoptError, OSError) as error:
        sys.exit(f"schedopt: {error}")

"""Questions about a Halide target, for programs that run a plan themselves."""

from schedopt.bridge.device import prepare_to_run
from schedopt.bridge.environment import target_name


def runnable_target(target: object = None) -> str:
    """Returns the full name of `target`, after making this process ready to run it.

    Raises RunError if the target is for another kind of machine, or needs a GPU that is not here.
    """
    name = target_name(target)
    prepare_to_run(name)
    return name

"""Finds the pipeline that a command line names: a .hlpipe file, file.py:name or module:name."""

import contextlib
import importlib
import inspect
import re
import runpy
import struct
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import halide as hl

from schedopt.bridge.environment import check_version
from schedopt.bridge.loading.generators import generate, is_generator, own_registry
from schedopt.bridge.runtime.child import Child
from schedopt.bridge.serialized.read import read_graph
from schedopt.bridge.serialized.snapshot import Snapshot, is_pipeline
from schedopt.bridge.serialized.unschedule import without_input_prefetches
from schedopt.errors import PipelineError, RunError, SchedoptError, SchedoptWarning, UsageError
from schedopt.files import user_path
from schedopt.ir.graph import Graph
from schedopt.schedule.names import unnamed_loops

MAX_FILE_BYTES = 2**31  # the most that a FlatBuffer can address
_LOAD_SECONDS = 120
_MAX_COUNTER = 10_000_000


class Loaded(NamedTuple):
    """A pipeline that was found, with what its generator declared if it has one."""

    snapshot: Snapshot
    inputs: Sequence["hl.Parameter"] = ()  # a generator's, in the order declared
    settings: Mapping[str, str] = {}  # the parameters that a generator took for itself


def load_hlpipe(path: Path) -> Snapshot:
    """Reads a serialized pipeline. Raises PipelineError if the file is missing, damaged or of another version."""
    check_version()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PipelineError("it is larger than 2 GiB, which no serialized pipeline is")
        data = path.read_bytes()
        graph = read_graph(data)
        if (loadable := without_input_prefetches(data)) != data:
            warnings.warn("Halide cannot load a prefetch of an input, so it is left out", SchedoptWarning, stacklevel=2)
        data = loadable
        # Halide does not verify what it loads, so damage that our reader passed over could crash it.
        with Child("Halide's loading of it", _LOAD_SECONDS) as child:
            child.call(_try_loading, data)
    except OSError as error:
        raise PipelineError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, IndexError, struct.error):
        raise PipelineError(f"cannot read {path}: it is damaged; save it again") from None
    except (PipelineError, RunError) as error:
        raise PipelineError(f"cannot read {path}: {error}") from None
    reserve_names(graph)
    return Snapshot.load(data)


def _try_loading(data: bytes) -> None:
    Snapshot.load(data).pipeline()


def reserve_names(graph: Graph) -> None:
    """Moves Halide's counters past the names that another process made up, which scheduling would make again."""
    loops = unnamed_loops(loop.var for func in graph.funcs.values() for stage in func.stages for loop in stage.loops)
    for make, letter in ((hl.Var, "v"), (hl.RVar, "r")):
        highest = min(_MAX_COUNTER, max((int(name[1:]) for name in loops if name[0] == letter), default=0))
        while int(make().name()[1:]) < highest:
            pass
    for name in graph.funcs:
        if made := re.fullmatch(r"(.*_intm|ordering_edge)(?:\$([0-9]{1,6}))?", name):
            while _counter(hl.Func(made[1]).name()) < int(made[2] or 0):
                pass


def _counter(name: str) -> int:
    number = name.rpartition("$")[2]
    return int(number) if number.isdigit() else 0


def load_python(source: str, name: str, target: str, params: Mapping[str, str]) -> Loaded:
    """Runs the file or module `source`, and returns the pipeline that it calls `name`.

    That may be a Pipeline, a Func, a list of Funcs, a function that returns one of these, or a generator.
    """
    found, what = _find(source, name), f"{source}:{name}"
    if is_generator(found):
        with _users_code(what):
            generated = generate(found, target, params)
        return Loaded(Snapshot.of(generated.pipeline), generated.inputs, generated.settings)
    if not is_pipeline(found) and callable(found):
        with _users_code(what):
            found = found()
    _kept_alive.append(found)
    found = getattr(found, "pipeline", found)
    if not is_pipeline(found):
        raise PipelineError(f"{what} is of type {type(found).__name__}, not a Pipeline, a Func or a list of Funcs")
    return Loaded(Snapshot.of(found))


def _find(source: str, name: str) -> object:
    """Returns the object called `name`. A generator also answers to the name that it is registered under."""
    is_file = source.endswith(".py")
    path = user_path(source)
    if not source:
        raise UsageError(f"name a file or a module before the colon, as in app.py:{name}")
    if is_file and not path.is_file():
        raise PipelineError(f"cannot read {source}: there is no such file")
    sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
    with _users_code(source), own_registry() as registered:
        namespace = runpy.run_path(str(path), run_name=path.stem) if is_file else vars(importlib.import_module(source))
    _kept_alive.append(namespace)
    named = registered | namespace
    if name not in named:
        offered = [
            key
            for key, value in named.items()
            if key[0] != "_" and (is_pipeline(value) or is_generator(value) or inspect.isfunction(value))
        ]
        problem = f"has no {name!r}" if name else "needs a name after a colon"
        has = ", ".join(offered[-20:]) or "no Pipeline, Func, function or generator"
        raise PipelineError(f"{source} {problem}; it has {has}")
    return named[name]


# Halide keeps no array alive, so the module's own references must outlive the command.
_kept_alive: list[object] = []


@contextlib.contextmanager
def _users_code(what: str) -> Iterator[None]:
    """Sends what the block prints to stderr, and turns its exceptions into one line that says where."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except SchedoptError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[2:] if frame.filename[0] != "<"]
        frames = [frame for frame in frames if frame.filename != importlib.__file__]
        where = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
        raise PipelineError(f"{what} raised {type(error).__name__}{where}: {str(error).strip()}") from None

"""Finds the pipeline that a command line names: a .hlpipe file, file.py:name or module:name."""

import contextlib
import importlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from schedopt.bridge.child import Child
from schedopt.bridge.environment import check_version
from schedopt.bridge.read import read_graph
from schedopt.bridge.snapshot import Snapshot, is_pipeline
from schedopt.errors import PipelineError, RunError, SchedoptError

MAX_FILE_BYTES = 2**31  # the most that a FlatBuffer can address
_LOAD_SECONDS = 120


def load_hlpipe(path: Path) -> Snapshot:
    check_version()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PipelineError("it is larger than 2 GiB, which no serialized pipeline is")
        data = path.read_bytes()
        read_graph(data)
        # Halide does not verify what it loads, so damage that our reader passed over could crash it.
        with Child("Halide's loading of the damaged file", _LOAD_SECONDS) as child:
            child.call(_try_loading, data)
    except OSError as error:
        raise PipelineError(f"cannot read {path}: {error.strerror}") from None
    except (PipelineError, RunError) as error:
        raise PipelineError(f"cannot read {path}: {error}") from None
    return Snapshot.load(data)


def _try_loading(data: bytes) -> None:
    Snapshot.load(data).pipeline()


def load_python(source: str, name: str) -> Snapshot:
    """`name` is a Pipeline, a Func, a list of Funcs, or a function that returns one of these."""
    is_file = source.endswith(".py")
    path = Path(source).expanduser()
    if is_file and not path.is_file():
        raise PipelineError(f"cannot read {source}: there is no such file")
    sys.path.insert(0, str(path.resolve().parent if is_file else Path.cwd()))
    with _users_code(source):
        namespace = runpy.run_path(str(path), run_name=path.stem) if is_file else vars(importlib.import_module(source))
    if name not in namespace:
        offered = [
            key
            for key, value in namespace.items()
            if key[0] != "_" and (is_pipeline(value) or inspect.isfunction(value))
        ]
        problem = f"has no {name!r}" if name else "needs a name after a colon"
        raise PipelineError(f"{source} {problem}; it has {', '.join(offered[-20:]) or 'no Pipeline, Func or function'}")
    found = namespace[name]
    if not is_pipeline(found) and callable(found):
        with _users_code(f"{source}:{name}"):
            found = found()
    found = getattr(found, "pipeline", found)
    if not is_pipeline(found):
        raise PipelineError(
            f"{source}:{name} gives a {type(found).__name__}, not a Pipeline, a Func or a list of Funcs"
        )
    # Halide keeps no array alive, so the module's own references must outlive the command.
    _namespaces.append(namespace)
    return Snapshot.of(found)


_namespaces: list[object] = []


@contextlib.contextmanager
def _users_code(what: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except SchedoptError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[2:] if frame.filename[0] != "<"]
        where = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
        raise PipelineError(f"{what} raised {type(error).__name__}{where}: {str(error).strip()}") from None

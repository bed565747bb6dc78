"""The runs of earlier calls, as one JSON line each. They are saved data, so every later version must read them."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from schedopt.bridge.serialized.fingerprint import fingerprint
from schedopt.cache.folder import CacheFolder
from schedopt.cache.key import renamed
from schedopt.errors import SchedoptWarning
from schedopt.files import user_path
from schedopt.moves.place.decisions import Decisions
from schedopt.problem.problem import Problem
from schedopt.results.tuning import Processor

FORMAT = 1
SUFFIX = ".runs.jsonl"
MAX_LINE_BYTES = 16 << 20


class Record(msgspec.Struct, frozen=True):
    """One timed schedule. docs/tuning.md describes the fields."""

    format: int
    problem: str
    machine: Processor
    seconds: float
    untuned: str
    untuned_seconds: float
    is_bare: bool
    decisions: Decisions
    features: dict[str, float]


class _Versioned(msgspec.Struct):
    format: int


def problem_hash(problem: Problem, reassociate: bool) -> str:
    """Hashes what a time depends on. A run stays true under another limit, and in another version of schedopt."""
    pipeline, case = fingerprint(problem.snapshot), problem.cases[problem.largest_case]
    sizes = vars(renamed(case, pipeline.labels, in_order=True))
    facts = [sizes[name] for name in ("outputs", "inputs", "params", "strides", "threads")]
    pinned = [replace(directive, line=0) for directive in problem.pinned]
    return hashlib.sha256(repr((pipeline.digest, facts, problem.target, pinned, reassociate)).encode()).hexdigest()[:32]


def read_records(path: Path) -> Iterator[Record]:
    """Yields the records of a file, and warns of the lines that it cannot read, such as one that was cut short."""
    damaged = later = 0
    with path.open("rb") as file:
        for line in iter(lambda: file.readline(MAX_LINE_BYTES), b""):
            if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            try:
                if msgspec.json.decode(line, type=_Versioned).format > FORMAT:
                    later += 1
                elif min((record := msgspec.json.decode(line, type=Record)).seconds, record.untuned_seconds) > 0:
                    yield record
                else:
                    damaged += 1
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                damaged += 1
    for count, why in ((damaged, "are damaged"), (later, "are of a later format; upgrade schedopt to use them")):
        if count:
            warnings.warn(f"{path}: lines were passed over, since {count} {why}", SchedoptWarning, stacklevel=2)


class RecordFile:
    """The records of one problem in a cache folder. Lines are only ever appended, so calls may share the file."""

    def __init__(self, folder: str | os.PathLike[str], problem: str) -> None:
        CacheFolder(folder)  # This refuses a name that cannot be a folder's.
        self.problem, self._path, self._has_failed = problem, user_path(folder) / f"{problem}{SUFFIX}", False

    def read(self) -> list[Record]:
        try:
            return [each for each in read_records(self._path) if each.problem == self.problem]
        except FileNotFoundError:
            return []
        except OSError as error:
            warnings.warn(f"cannot read {self._path}: {error.strerror}", SchedoptWarning, stacklevel=2)
            return []

    def append(self, records: Sequence[Record]) -> None:
        """A folder that cannot be written costs only a warning, since the plan itself is sound."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                ending = b"" if file.read(1) in (b"", b"\n") else b"\n"  # of a line that was cut short
                file.write(ending + msgspec.json.Encoder().encode_lines(records))
        except OSError as error:
            if not self._has_failed:
                warnings.warn(f"the runs were not kept in {self._path}: {error}", SchedoptWarning, stacklevel=2)
            self._has_failed = True

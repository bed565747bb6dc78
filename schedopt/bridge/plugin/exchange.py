"""Reads the plugin's request, and writes the answer. autoscheduler.cpp is the other end.

A message is a run of records. A record is its number of fields on a line, and then each field as its length on a line
followed by its bytes. The first field says what the record holds:

    request   pipeline DATA | target TEXT | option NAME VALUE | alignment PARAMETER BYTES
              setting PARAMETER FIELD DIMENSION INDEX | values DATA
    answer    scheduled DATA SOURCE | error MESSAGE

A setting's Expr is the value at INDEX of the one Func in `values`. An empty INDEX means an undefined Expr.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import halide as hl

from schedopt.bridge.environment import check_version, halide_errors
from schedopt.bridge.loading.load import reserve_names
from schedopt.bridge.serialized import embedded
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.serialized.unschedule import without_input_prefetches

# These change how the code is called, checked or watched. The search needs the checks, and has no use for the rest.
_IGNORED_FEATURES = (
    "CPlusPlusMangling",
    "Debug",
    "JIT",
    "NoAsserts",
    "NoBoundsQuery",
    "NoRuntime",
    "Profile",
    "ProfileByTimer",
    "TraceLoads",
    "TracePipeline",
    "TraceRealizations",
    "TraceStores",
    "UserContext",
)


@dataclass(frozen=True)
class Request:
    snapshot: Snapshot
    target: str
    options: dict[str, str]
    whole_target: str  # with the features that the search ignores


def read_request(file: BinaryIO) -> Request:
    check_version()
    records: dict[bytes, list[list[bytes]]] = defaultdict(list)
    while count := file.readline():
        kind, *fields = (file.read(int(file.readline())) for _ in range(int(count)))
        records[kind].append(fields)

    def texts(kind: bytes) -> list[list[str]]:
        return [[os.fsdecode(field) for field in fields] for fields in records[kind]]

    with halide_errors("Halide cannot read the pipeline"):
        snapshot = Snapshot.load(without_input_prefetches(records[b"pipeline"][0][0]))
        carrier = records[b"values"][0][0]
        parameters = {**hl.deserialize_parameters(carrier), **snapshot.parameters}
        values = hl.deserialize_pipeline(carrier, parameters).outputs()[0].values()
        for name, field, dim, index in texts(b"setting"):
            value = values[int(index)] if index else hl.Expr()
            getattr(parameters[name], f"set_{field}")(*([int(dim)] if dim else []), value)
        for name, alignment in texts(b"alignment"):
            parameters[name].set_host_alignment(int(alignment))
    reserve_names(snapshot.graph)
    target = hl.Target(whole_target := texts(b"target")[0][0])
    for feature in _IGNORED_FEATURES:
        target = target.without_feature(getattr(hl.TargetFeature, feature))
    options = {fields[0]: fields[1] for fields in texts(b"option")} or _dropped_options()
    return Request(snapshot, target.to_string(), options, whole_target)


def _dropped_options() -> dict[str, str]:
    """Halide 21 loses a Python generator's autoscheduler parameters, so they are read from its command line."""
    path = Path(f"/proc/{os.getppid()}/cmdline")
    words = os.fsdecode(path.read_bytes()).split("\0") if path.exists() else []
    found = (re.fullmatch(r"(?s)autoscheduler\.(\w+)=(.*)", word) for word in words)
    return {match[1]: match[2] for match in found if match and "autoscheduler=Schedopt" in words}


def write_schedule(file: BinaryIO, scheduled: Snapshot, source: str) -> None:
    """Writes the answer. It leaves out the pixels of embedded Buffers, since the plugin keeps the caller's own."""
    _write(file, b"scheduled", embedded.without_pixels(scheduled.data), source.encode(errors="backslashreplace"))


def write_error(file: BinaryIO, message: str) -> None:
    _write(file, b"error", message.encode(errors="backslashreplace"))


def _write(file: BinaryIO, *fields: bytes) -> None:
    file.write(b"%d\n" % len(fields) + b"".join(b"%d\n%b" % (len(field), field) for field in fields))

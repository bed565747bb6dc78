"""Reads and writes the comments at the top of a `.sched` file: its version, and what it was made for.

    # schedopt schedule 3
    # made for: the bare algorithm
    # target: x86-64-linux-avx2
    # threads: 8
    # size: output out 640x480; input image 642x480 from -1,0 strides 1,700; param radius 3
    # generator: mode=fancy; 'image.type'=uint8
    # in place: out over image
    # limit: 8 MiB
    # peak: 392192 bytes

The header is the run of comments that holds the `made for` line. Any other comment in that run is passed over.
"""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from schedopt.errors import ScheduleError, UsageError
from schedopt.ir.case import Box, Case, Scalar, format_extents
from schedopt.schedule.made_for import MadeFor
from schedopt.schedule.text.format import format_name
from schedopt.schedule.text.tokens import QUOTED, unquoted
from schedopt.units import parse_limit

VERSION = 3
MAX_LINES = 1000
_BASES = {True: "the bare algorithm", False: "its author's schedule"}
_REQUIRED = ("made for", "target", "threads", "size", "limit")
_KEYS = (*_REQUIRED, "peak", "generator")

_VERSION = re.compile(r"schedopt schedule v?([0-9][0-9.]{0,20})", re.I)
_BASE = re.compile(r"(?:the )?(?P<bare>bare algorithm)|(?:its |the )?author\W?s schedule", re.I)
_NUMBERS = r"[-+]?[0-9]{1,19}(?:\s*,\s*[-+]?[0-9]{1,19})*+"
_NAME = rf"""(?P<name>{QUOTED}|[^\s;'"=]++)"""
_BUFFER = re.compile(
    rf"(?P<kind>output|input)\s+{_NAME}\s+(?:scalar|(?P<extents>[0-9]{{1,10}}(?:\s*[x\u00d7*]\s*[0-9]{{1,10}})*+))"
    rf"(?:\s+from\s+(?P<mins>{_NUMBERS}))?(?:\s+strides\s+(?P<strides>{_NUMBERS}))?",
    re.I,
)
_PARAM = re.compile(rf"param\s+{_NAME}[\s=]+(?P<value>[-+]?(?:[0-9.]{{1,40}}(?:e[-+]?[0-9]+)?|inf|nan))", re.I)
_OVER = re.compile(rf"{_NAME}\s+over\s+{_NAME.replace('<name>', '<image>')}", re.I)
_SETTING = re.compile(rf"""{_NAME}\s*=\s*(?P<text>{QUOTED}|[^'"]*)""")


class _Field(NamedTuple):
    line: int
    key: str
    value: str

    def error(self, wanted: str) -> ScheduleError:
        return ScheduleError(f"line {self.line}: cannot read `{self.key}: {self.value[:60]}`; write {wanted}")


def format_header(made_for: MadeFor | None) -> list[str]:
    """Returns the lines of the header. With nothing to record it is that of version 1, which any release can read."""
    if made_for is None:
        return ["# schedopt schedule 1"]
    settings = "; ".join(f"{format_name(key)}={format_name(text)}" for key, text in made_for.generator_params.items())
    pairs = "; ".join(f"{format_name(output)} over {format_name(image)}" for image, output in made_for.in_place or ())
    lines = [
        f"schedopt schedule {VERSION}",
        f"made for: {_BASES[made_for.bare]}",
        f"target: {made_for.target}",
        f"threads: {made_for.threads}",
        *(f"size: {'; '.join(_format_case(case))}" for case in made_for.cases),
        *([f"generator: {settings}"] if settings else []),
        *([] if made_for.in_place is None else [f"in place: {pairs or 'none'}"]),
        f"limit: {_format_bytes(made_for.limit)}",
        *([] if made_for.peak is None else [f"peak: {_format_bytes(made_for.peak)}"]),
    ]
    return [f"# {line}" for line in lines]


def _format_case(case: Case) -> Iterator[str]:
    for kind, boxes in (("output", case.outputs), ("input", case.inputs)):
        for label, box in boxes.items():
            mins = f" from {','.join(str(low) for low, _ in box)}" if any(low for low, _ in box) else ""
            strides = f" strides {','.join(map(str, case.strides[label]))}" if case.strides.get(label) else ""
            yield f"{kind} {format_name(label)} {format_extents(box)}{mins}{strides}"
    yield from (f"param {format_name(label)} {value + 0}" for label, value in case.params.items())  # True is 1


def _format_bytes(count: int | None) -> str:
    """Returns the exact count, in the largest unit that divides it."""
    if count is None:
        return "none"
    power = max(power for power in range(4) if not power or (count and count % 1024**power == 0))
    return f"{count // 1024**power} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def names_a_version(text: str) -> bool:
    """Returns whether the text has the line that every saved schedule begins with, even one with no directives."""
    return bool(_VERSION.search(" ".join(text.split())))


def parse_header(text: str) -> MadeFor | None:
    """Returns what the header records, or None if there is none. Raises ScheduleError if it is damaged."""
    runs = _comment_runs(text)
    versions = {}
    for run in runs:
        for line, comment in run:
            if found := _VERSION.match(" ".join(comment.split())):
                versions[found[1]] = run
                if found[1] not in map(str, range(1, VERSION + 1)):
                    raise ScheduleError(
                        f"line {line}: this is version {found[1]} of the format, and only versions 1 to {VERSION} "
                        "can be read; update schedopt"
                    )
    headers = [run for run in runs if any(_is_base(_field(*comment)) for comment in run)]
    if len(headers) > 1:
        raise ScheduleError(f"line {headers[1][0][0]}: a second header starts here; keep one schedule in a file")
    run = headers[0] if headers else versions.get("3") or versions.get("2", [])
    if len(run) > MAX_LINES:
        raise ScheduleError(f"line {run[0][0]}: the header is longer than the limit of {MAX_LINES:,} lines")
    # In an older file, `in place` could only be a comment of its author's.
    fields = _fields(run, (*_KEYS, "in place") if "3" in versions else _KEYS)
    return _made_for(fields, run[0][0]) if fields else None


def _comment_runs(text: str) -> list[list[tuple[int, str]]]:
    """Returns the lines that hold only a comment, with their numbers, in runs that no directive interrupts."""
    runs: list[list[tuple[int, str]]] = [[]]
    for number, line in enumerate(text.replace("\ufeff", "").split("\n"), start=1):
        line = line.strip()
        if line.startswith(("#", "//")):
            runs[-1].append((number, line.lstrip("#/").strip()))
        elif line and runs[-1]:
            runs.append([])
    return runs


def _field(line: int, comment: str) -> _Field:
    """Splits a comment at its colon, and drops any further comment at its end."""
    key, _, value = comment.partition(":")
    kept = re.match(rf"(?:{QUOTED}|(?!\s(?:#|//)).)*+", value)
    return _Field(line, " ".join(key.lower().split()), kept[0].strip() if kept else "")


def _parts(field: _Field) -> list[_Field]:
    """Splits a field at each semicolon that is not in quotes."""
    texts = map(str.strip, re.findall(rf"(?:{QUOTED}|[^;])++", field.value))
    return [field._replace(value=text) for text in texts if text]


def _name(text: str, line: int) -> str:
    return "" if text in ("''", '""') else unquoted(text, line) if text.startswith(("'", '"')) else text


def _is_base(field: _Field) -> bool:
    return field.key == "made for" and bool(_BASE.fullmatch(" ".join(field.value.split())))


def _fields(run: list[tuple[int, str]], keys: tuple[str, ...]) -> dict[str, list[_Field]]:
    fields: dict[str, list[_Field]] = {}
    for field in (_field(line, comment) for line, comment in run if ":" in comment):
        if field.key in fields and field.key != "size":
            raise ScheduleError(f"line {field.line}: the header gives `{field.key}` twice; delete or reword one line")
        if field.key in keys:
            fields.setdefault(field.key, []).append(field)
        elif near := difflib.get_close_matches(field.key[:20], keys, 1, 0.75):
            raise ScheduleError(f"line {field.line}: the header has no `{field.key}`; did you mean `{near[0]}`?")
    return fields


def _made_for(fields: dict[str, list[_Field]], first_line: int) -> MadeFor:
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise ScheduleError(
            f"line {first_line}: the header has lost its `# {missing[0]}: ...` line; put it back, or delete the whole "
            "header to use the schedule as a hand-written one"
        )
    base, target, threads = (fields[key][0] for key in ("made for", "target", "threads"))
    if not _is_base(base):
        raise base.error(" or ".join(f"`{words}`" for words in _BASES.values()))
    if not re.fullmatch(r"[a-z][a-z0-9_,-]*", target.value):
        raise target.error("a Halide target, such as host or arm-64-linux")
    if not re.fullmatch(r"[1-9][0-9]{0,5}", threads.value):
        raise threads.error("a whole number, such as 8")
    return MadeFor(
        bare="bare" in base.value.lower(),
        target=target.value,
        threads=int(threads.value),
        cases=tuple(_case(field, int(threads.value)) for field in fields["size"]),
        limit=_bytes(fields["limit"][0]),
        peak=_bytes(fields["peak"][0]) if "peak" in fields else None,
        generator_params=dict(_setting(part) for field in fields.get("generator", ()) for part in _parts(field)),
        in_place=_in_place(fields["in place"][0]) if "in place" in fields else None,
    )


def _in_place(field: _Field) -> tuple[tuple[str, str], ...]:
    pairs = [_OVER.fullmatch(part.value) for part in _parts(field) if part.value.lower() != "none"]
    if not all(pairs):
        raise field.error("OUTPUT over INPUT, or none")
    return tuple((_name(pair["image"], field.line), _name(pair["name"], field.line)) for pair in pairs if pair)


def _setting(field: _Field) -> tuple[str, str]:
    if not (found := _SETTING.fullmatch(field.value)):
        raise field.error("NAME=VALUE, as in mode=fancy")
    return _name(found["name"], field.line), _name(found["text"], field.line)


def _bytes(field: _Field) -> int | None:
    if field.value.lower() == "none":
        return None
    try:
        return parse_limit(field.value.replace("%", "?"), 0)  # a share has nothing to refer to here
    except UsageError:
        raise field.error("a size such as 8 MiB or 392192 bytes, or none") from None


def _case(field: _Field, threads: int) -> Case:
    boxes: dict[str, dict[str, Box]] = {"output": {}, "input": {}}
    params: dict[str, Scalar] = {}
    strides: dict[str, tuple[int, ...]] = {}
    for part in _parts(field):
        found = _BUFFER.fullmatch(part.value) or _PARAM.fullmatch(part.value)
        if not found:
            raise part.error("parts like `output out 640x480; input image 642x480 from -1,0; param radius 3`")
        label = _name(found["name"], field.line)
        if label in {*boxes["output"], *boxes["input"], *params}:
            raise part.error(f"{label} once on a line; each further case has a `size` line of its own")
        if found.re is _PARAM:
            params[label] = _scalar(part, found["value"])
            continue
        extents, mins, steps = (
            tuple(map(int, re.findall(r"-?[0-9]+", found[group] or ""))) for group in ("extents", "mins", "strides")
        )
        if {len(mins), len(steps)} - {0, len(extents)}:
            raise part.error(f"{len(extents)} numbers after `from` and `strides`, one for each dimension")
        boxes[found["kind"].lower()][label] = tuple(zip(mins or (0,) * len(extents), extents, strict=True))
        strides |= {label: steps} if steps else {}
    if not boxes["output"]:
        raise field.error("the size of each output, as in `output out 640x480`")
    return Case(boxes["output"], boxes["input"], params, threads, strides=strides)


def _scalar(field: _Field, text: str) -> Scalar:
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise field.error("a number after the Param's name") from None

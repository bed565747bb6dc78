"""Writes a comparison as Markdown or CSV."""

import csv
import io
import re
from collections.abc import Sequence

from schedopt.report import tables
from schedopt.report.account import printable
from schedopt.results.comparison import Row

_COLUMNS = (
    "schedule",
    "size",
    "threads",
    "predicted_peak_bytes",
    "measured_peak_bytes",
    "measured_seconds",
    "spread_seconds",
    "schedule_seconds",
    "outputs",
    "largest_difference",
    "error",
    "relative_difference",
)
# An underscore inside a word is never emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def markdown(comparisons: Sequence[Sequence[Row]]) -> str:
    """Returns one table for each size."""
    blocks = []
    for rows in comparisons:
        lines = [tables.COMPARISON_HEADINGS, *(map(_escaped, tables.comparison_cells(row)) for row in rows)]
        heading, *body = (f"| {' | '.join(cells)} |" for cells in lines)
        blocks += [tables.comparison_title(rows), "\n".join([heading, "|:---|---:|---:|---:|:---|", *body])]
        # A line that starts with "-" or "1." would be read as a list.
        blocks += [re.sub(r"^\s*(\d*)([-+.)])", r"\1\\\2", _escaped(line)) for line in tables.remarks(rows)]
    return "\n\n".join(blocks) + "\n"


def csv_text(comparisons: Sequence[Sequence[Row]]) -> str:
    """Returns one line for each schedule at each size, in bytes and seconds."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for rows in comparisons:
        case = tables.case_of(rows)
        for row in rows:
            measured = row.measured
            writer.writerow(
                [
                    _inert(row.name),
                    str(case),
                    case.threads,
                    row.predicted and row.predicted.peak_bytes,
                    row.measured_peak,
                    *((measured.seconds, measured.spread) if measured else ("", "")),
                    row.schedule_seconds,
                    *(row.match[:2] if row.match else ("failed", "")),
                    _inert(row.error or ""),
                    row.match and row.match.relative_difference,
                ]
            )
    return text.getvalue()


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _inert(text: str) -> str:
    """Puts a quote before text that starts like a formula, which a spreadsheet would otherwise run."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

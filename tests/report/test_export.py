import csv
import html
import io

import pytest
from markdown_it import MarkdownIt
from support.reports import chain

from schedopt.report.export import csv_text, markdown
from schedopt.results.comparison import Match, Row
from schedopt.results.measurement import Measurement


def ran(name):
    return Row(name, chain("ab", 1), Measurement(2048, 2048, 0, (0.25, 0.75), 1.0), Match("close", 0.5, 0.125), 2.0)


def test_csv_holds_plain_numbers_and_failures():
    first, second = csv.DictReader(io.StringIO(csv_text([[ran('a,"b"'), Row("slow", error="timed\nout")]])))
    assert list(first.values()) == [
        'a,"b"',
        "640x480",
        "1",
        "3145728",
        "2048",
        "0.5",
        "0.25",
        "2.0",
        "close",
        "0.5",
        "",
        "0.125",
    ]
    assert (second["measured_peak_bytes"], second["outputs"], second["error"]) == ("", "failed", "timed\\nout")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1"])
def test_no_csv_cell_starts_a_formula(name):
    cells = [cell for line in csv.reader(io.StringIO(csv_text([[ran(name), Row("b", error=name)]]))) for cell in line]
    assert not [cell for cell in cells if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))]
    assert sum(name.strip() in cell for cell in cells) == 2


@pytest.mark.parametrize("name", ["a|b", "<b>x</b>", "[a](b)", "*a* _b_ `c` ~~d~~", "a\\|&amp;", "- a", "1. a", "# a"])
def test_markdown_renders_names_as_written(name):
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown([[ran("x_y"), ran(name)]]))
    escaped = html.escape(name)
    assert f">{escaped}</td>" in rendered
    assert f"<p>{escaped} takes 1x the memory of x_y" in rendered
    assert rendered.count("<td") == 10

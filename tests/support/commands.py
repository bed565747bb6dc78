"""Runs the command line in this process."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest import mock

from schedopt.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*args):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["schedopt", *map(str, args)]),
        mock.patch("warnings.showwarning"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Outcome(stop.code, out.buffer.getvalue().decode(), err.getvalue())
    raise AssertionError("the command did not exit")

"""Shows how tuning is going, on stderr: a bar on a terminal, and a line for each gain anywhere."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from schedopt.units import format_seconds

_WORTH_A_LINE = 0.98


class Display:
    def __init__(self, seconds: float, *, is_shown: bool) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, quiet=not is_shown)
        # A bar that drew itself in a thread would disturb the runs that are being timed.
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        is_live = is_shown and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = Progress(*columns, console=self._console, auto_refresh=False, transient=True, disable=not is_live)
        self._task = self._bar.add_task("", total=seconds)
        self._started, self._best = time.monotonic(), 1.0

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def doing(self, text: str) -> None:
        self._bar.update(self._task, description=text, completed=time.monotonic() - self._started, refresh=True)

    def standing(self, timed: int, ratio: float, untuned_seconds: float) -> None:
        text = f"{timed} timed, best {format_seconds(ratio * untuned_seconds)} ({1 / ratio:.2f}x the untuned speed)"
        self.doing(text if timed else "compiling")
        if ratio < _WORTH_A_LINE * self._best:
            self._best = ratio
            self.tell(f"{time.monotonic() - self._started:3.0f} s: {text}")

    def tell(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

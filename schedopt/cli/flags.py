"""Arguments that several commands share. Commands import the rest of schedopt only when run, so --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

NOT_VERIFIED = "the schedule was not run beside the pipeline as written, because of --no-verify"

Pipeline = Annotated[
    str,
    typer.Argument(
        help="A built-in name (see `list`), FILE.hlpipe, or FILE.py:NAME or MODULE:NAME for a Pipeline, a Func, "
        "a function that returns one, or a generator.",
        show_default=False,
    ),
]
Sizes = Annotated[
    list[str] | None,
    typer.Option(
        "--size",
        metavar="WxH",
        help="Output extents; NAME=WxH,NAME=WxH sizes single buffers. Repeat for several cases.",
    ),
]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="NAME=VALUE", help="A scalar Param, or a parameter of the generator."),
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option("--input", metavar="FILE", help="An image or an array for the next input. It sets the size, too."),
]
Target = Annotated[str | None, typer.Option(help="A Halide target, such as host-opencl.")]
Threads = Annotated[
    int | None,
    typer.Option(help="Threads to count buffers for, and to run on. Default: this machine's, or 8 for another kind."),
]
MemoryLimit = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Such as 64MiB, 1.5G, or 50% of the present peak.")
]
Moves = Annotated[str | None, typer.Option(help="Any of order,recompute,place.")]
Locality = Annotated[float, typer.Option(help="The share of peak to give up for a shorter reuse distance.")]
Effort = Annotated[float, typer.Option(help="Scales the number of search steps.")]
Unscheduled = Annotated[
    bool, typer.Option("--unscheduled", help="Drop the pipeline's own schedule, and start from the bare algorithm.")
]
Cache = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Keep plans here, and reuse one if nothing has changed.")
]
Reassociate = Annotated[
    bool, typer.Option("--reassociate", help="Let float sums be taken in another order, which changes their rounding.")
]
ReplaceSchedule = Annotated[
    str,
    typer.Option(
        metavar="WHEN", help="When a limit may be met by a whole new schedule: never, last-resort, if-faster."
    ),
]
Arena = Annotated[
    bool, typer.Option("--arena", help="Plan for one preallocated arena. The memory limit is then on it and the stack.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ScheduleFile = Annotated[
    Path | None,
    typer.Option("--schedule", metavar="FILE", help="A partial .sched file: what it says is kept, the rest searched."),
]

"""The command `schedopt run`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from schedopt.cli import flags
from schedopt.errors import SchedoptError
from schedopt.units import format_bytes, parse_limit

if TYPE_CHECKING:
    from schedopt.streaming.job import Streamed

_INPUT = (
    "An image, a TIFF stack, a .npy file, a Zarr array, FILE.h5/DATASET, or a folder of files. "
    "Repeat for each input, in the order of their names or as NAME=FILE."
)
_MORE = "More input files, as the shell gives them for --input *.tif."
_OUTPUT = (
    "Its ending chooses the format: .tif, .png, .npy, .zarr, .ome.zarr, FILE.h5/DATASET, ... Repeat for each output. "
    "For several files, a folder or a pattern such as 'out/{name}.tif'."
)
_AXES = "The Var of each of the input's last axes, such as yxc. Default: by the file's names, or the Vars reversed."
_AS_STORED = "Give the pipeline a photograph's numbers and bands as they are stored, as for any other array."
_LIMIT = "For all the tiles in flight, those of inputs and outputs included, such as 64MiB."
_SIZE = "Output extents, or NAME=WxH,NAME=WxH. Default: as the pipeline fixes them, or else like the input's."


def run(
    pipeline: flags.Pipeline,
    output: Annotated[list[str], typer.Option("--output", "-o", metavar="[NAME=]FILE", help=_OUTPUT)],
    more: Annotated[list[str] | None, typer.Argument(metavar="FILE", help=_MORE, show_default=False)] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="[NAME=]FILE", help=_INPUT)] = None,
    axes: Annotated[list[str] | None, typer.Option(metavar="[NAME=]AXES", help=_AXES)] = None,
    as_stored: Annotated[bool, typer.Option("--as-stored", help=_AS_STORED)] = False,
    memory_limit: Annotated[str | None, typer.Option(metavar="SIZE", help=_LIMIT)] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help=_SIZE)] = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and write nothing.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Run a pipeline tile by tile over files that may be larger than memory.

    An output appears whole or not at all. The exit status is 3 if the job cannot fit the limit, and 1 if some of
    several files fail.
    """
    from schedopt.arrays.batches import FileTask, check_results, run_tasks
    from schedopt.bridge.runtime.resident import peak_resident_bytes
    from schedopt.cli.output import emit, emit_json
    from schedopt.cli.run_files import named_files, pipeline_for, stated_axes
    from schedopt.cli.source import Source
    from schedopt.runs.heap import give_back_freed_memory
    from schedopt.runs.runner import FileRunner
    from schedopt.sizing.sizes import read_size

    if memory_limit is not None:
        parse_limit(memory_limit, 0)
        give_back_freed_memory()
    extents = None if size is None else read_size(size)
    source = Source(pipeline, None, param, target, threads)
    places, tasks, is_batch = named_files(source.snapshot, [*(inputs or ()), *(more or ())], output)
    names = stated_axes(source.snapshot, axes or ())
    runner = FileRunner(pipeline_for(source), memory_limit, extents, source.params, target, threads, names, as_stored)

    def run_task(task: FileTask) -> "Streamed":
        return runner.run(dict(zip(places, task.inputs, strict=True)), task.outputs, dry_run=dry_run)

    results = run_tasks(tasks, run_task) if is_batch else [run_task(tasks[0])]
    resident, done = peak_resident_bytes(), [item for item in results if not isinstance(item, SchedoptError)]
    if as_json and is_batch:
        paths = [{side: list(map(str, files)) for side, files in task._asdict().items()} for task in tasks]
        emit_json(
            {
                "files": [own | _as_json(item) for own, item in zip(paths, results, strict=True)],
                "resident_bytes": resident,
            }
        )
    elif as_json:
        emit_json({**_as_json(done[0]), "resident_bytes": resident})
    elif dry_run:
        emit(*dict.fromkeys(map(str, done)))
    else:
        wrote = (
            [f"Wrote the results of {len(done):,} of {len(tasks):,} files."]
            if is_batch
            else [f"Wrote {', '.join(output)}.", str(done[0])]
        )
        emit(*wrote, f"The process had at most {format_bytes(resident)} resident.")
    check_results(tasks, results)


def _as_json(result: "Streamed | SchedoptError") -> dict[str, Any]:
    if isinstance(result, SchedoptError):
        return {"error": str(result)}
    return {**asdict(result), "passes": result.passes, "tiles": result.tiles}

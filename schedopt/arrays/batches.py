"""Does the same job for several files, or for those in a folder. One that fails does not stop the rest."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from schedopt.arrays.destinations import real_path
from schedopt.arrays.formats import READ, WRITTEN, is_zarr_folder, locate
from schedopt.errors import SchedoptError, UsageError
from schedopt.files import user_path

Result = TypeVar("Result")
NAME = "{name}"


class FileTask(NamedTuple):
    """One file for each input, and one for each output."""

    inputs: tuple[Path, ...]
    outputs: tuple[Path, ...]


def is_batch(inputs: Sequence[Sequence[str]], outputs: Sequence[str]) -> bool:
    """`inputs` holds, for each input, the files and folders that were named for it."""
    has_many = any(len(texts) > 1 or _is_folder(texts[0]) for texts in inputs)
    return has_many or (bool(inputs) and any(NAME in text or _is_folder(text) for text in outputs))


def tasks_of(inputs: Sequence[Sequence[str]], outputs: Sequence[str], kinds: Sequence[str] = ()) -> list[FileTask]:
    """Pairs the files of several inputs by their names. An input with a single file gives that to every task.

    An output is a folder, or a path with {name} in it. In a folder, a file keeps its input's format if that is among
    `kinds`, which by default are all that can be written, and is otherwise a TIFF.
    """
    lists = [[file for text in texts for file in files_in(text)] for texts in inputs]
    leading = max(lists, key=len)
    by_name = [{_name_of(file): file for file in files} for files in lists]
    tasks = []
    for file in leading:
        name = _name_of(file)
        for texts, files, named in zip(inputs, lists, by_name, strict=True):
            if files is not leading and _is_many(texts) and (name not in named or len(named) < len(files)):
                raise UsageError(f"{file} needs just one file of its name in {texts[0]}, to be paired with it.")
        paired = [
            file if files is leading else named[name] if _is_many(texts) else files[0]
            for texts, files, named in zip(inputs, lists, by_name, strict=True)
        ]
        tasks.append(FileTask(tuple(paired), tuple(_destination(text, file, kinds) for text in outputs)))
    _check_apart(tasks)
    return tasks


def run_tasks(tasks: Sequence[FileTask], run: Callable[[FileTask], Result]) -> list[Result | SchedoptError]:
    """Says on stderr how far it has come, and what fails."""
    results: list[Result | SchedoptError] = []
    for number, task in enumerate(tasks, start=1):
        names = (", ".join(map(str, paths)) for paths in task)
        print(f"[{number}/{len(tasks)}] {' -> '.join(names)}", file=sys.stderr, flush=True)
        try:
            with _folders_for(task.outputs):
                results.append(run(task))
        except SchedoptError as error:
            print(f"error: {error}", file=sys.stderr, flush=True)
            results.append(SchedoptError(str(error)))  # Its traceback would keep the task's arrays.
    return results


def check_results(tasks: Sequence[FileTask], results: Sequence[object]) -> None:
    failed = [task for task, result in zip(tasks, results, strict=True) if isinstance(result, SchedoptError)]
    if failed:
        names = ", ".join(" with ".join(map(str, task.inputs)) for task in failed[:8]) + ", ..." * (len(failed) > 8)
        raise SchedoptError(f"{len(failed):,} of the {len(tasks):,} files failed: {names}")


def _is_folder(text: str) -> bool:
    """A Zarr array or group is a folder too, but counts as one file."""
    place = user_path(text)
    is_zarr = is_zarr_folder(place) or place.suffix.lower() == ".zarr"
    return not is_zarr and (place.is_dir() or (text.endswith(("/", os.sep)) and locate(text).format is None))


def _is_many(texts: Sequence[str]) -> bool:
    return len(texts) > 1 or _is_folder(texts[0])


def files_in(text: str) -> list[Path]:
    if not _is_folder(text):
        return [Path(text)]
    try:
        names = sorted(item.name for item in user_path(text).iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read {text}: {error.strerror}.") from error
    files = [Path(text, name) for name in names if name.lower().endswith(READ) and not name.startswith(".")]
    if not files:
        raise UsageError(f"{text} holds no image or array. The folders inside it are not searched.")
    return files


def _name_of(file: Path) -> str:
    """Returns the name without its ending, which for OME has two parts."""
    stem = Path(locate(file).place.stem)
    return stem.stem if stem.suffix.lower() == ".ome" else stem.name


def _destination(text: str, file: Path, kinds: Sequence[str]) -> Path:
    if NAME in text:
        return Path(text.replace(NAME, _name_of(file)))
    if not _is_folder(text) and (locate(text).format or user_path(text).exists()):
        raise UsageError(
            f"Several files cannot all be written to {text}. Name a folder, or a pattern such as 'out/{NAME}.tif'."
        )
    place, inner, kind = locate(file)
    if kind == "hdf5" and kind in (kinds or [kind]):
        return Path(
            text, f"{place.stem}{place.suffix if place.suffix.lower() in WRITTEN else '.h5'}", inner or "result"
        )
    if kind in (kinds or WRITTEN.values()):
        return Path(text, place.name if place.suffix.lower() in WRITTEN else f"{place.name}.zarr")
    return Path(text, f"{place.stem}.tif")


def _check_apart(tasks: Sequence[FileTask]) -> None:
    read = {real_path(path) for task in tasks for path in task.inputs}
    written = Counter(real_path(path) for task in tasks for path in task.outputs)
    for path in (path for task in tasks for path in task.outputs):
        if written[real_path(path)] > 1:
            raise UsageError(f"Two results would go to {path}. Give their inputs different names, or run them apart.")
        if real_path(path) in read and len(tasks) > 1:
            raise UsageError(
                f"{path} is an input, and after a failure nobody could tell which inputs had been replaced. "
                "Write to another folder."
            )


@contextmanager
def _folders_for(outputs: Sequence[Path]) -> Iterator[None]:
    """Makes the folders that the outputs go to, and removes those of them that stay empty."""
    made = []
    try:
        for path in outputs:
            for folder in reversed(locate(path).place.parents):
                if folder.suffix.lower() == ".zarr" or is_zarr_folder(folder):
                    break  # Groups are made with their arrays.
                if not folder.exists():
                    try:
                        folder.mkdir()
                    except OSError as error:
                        raise SchedoptError(f"Cannot make the folder {folder}: {error.strerror}.") from error
                    made.append(folder)
        yield
    finally:
        for folder in reversed(made):
            with suppress(OSError):
                folder.rmdir()

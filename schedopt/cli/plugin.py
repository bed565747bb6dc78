"""The command `schedopt plugin`."""

from typing import Annotated

import typer


def plugin(
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", help="Print the folder to give CMake as Schedopt_DIR instead.")
    ] = False,
) -> None:
    """Print the path of the autoscheduler "Schedopt", for a generator's -p. It is compiled on first use."""
    from schedopt.plugin import build

    print(build.cmake_dir() if cmake_dir else build.plugin_path())

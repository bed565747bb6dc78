"""The command `schedopt list`."""

from schedopt.cli import flags


def list_pipelines(as_json: flags.Json = False) -> None:
    """List the built-in pipelines."""
    from schedopt.cli.output import emit, emit_json, hint
    from schedopt.report.tables import table
    from schedopt_pipelines import EXAMPLES

    if as_json:
        emit_json(
            [
                {"name": name, "summary": item.summary, "variants": list(item.variants)}
                for name, item in EXAMPLES.items()
            ]
        )
        return
    emit(table(["pipeline", "what it does"], [(name, item.summary) for name, item in EXAMPLES.items()]))
    hint("\nNext: schedopt compare exposure_fusion")

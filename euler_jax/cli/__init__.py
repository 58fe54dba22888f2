"""The `euler-jax` command. Each of its commands imports its work as it runs, so that `--help` loads none."""

import sys

import typer

import euler_jax as ej
from euler_jax.cli.describe import describe
from euler_jax.cli.listing import list_choices
from euler_jax.cli.run import run
from euler_jax.cli.sweeps import report, status, sweep
from euler_jax.cli.worst import worst

app = typer.Typer(
    help="Simulate exploration in finite-horizon tabular MDPs, with exact regret.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("run")(run)
app.command("sweep")(sweep)
app.command("status")(status)
app.command("report")(report)
app.command("worst")(worst)
app.command("describe")(describe)
app.command("list")(list_choices)


def main() -> None:
    """Bad input and failed files end in one sentence. Any other error is a bug, and keeps its traceback."""
    try:
        app(prog_name="euler-jax")
    except Exception as error:
        if not isinstance(error, ej.InputError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ej.InputError) else 1)

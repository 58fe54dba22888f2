"""`euler-jax sweep`, `status` and `report`."""

import itertools
import logging
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import euler_jax as ej
from euler_jax.cli import flags

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The sweep's folder.")]
_MOST_PAGES = 25


def sweep(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A TOML file. An import path in it runs that code.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to fill, or to go on with.")] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Do only part I of N, counting from 0.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Cores or accelerators to use in each process.", show_default="all")
    ] = None,
    save_every: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long work may go unsaved.", show_default="60")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the size and a measured time; write nothing.")
    ] = False,
) -> None:
    """Run a grid of agents, environments and seeds into a folder. Run it again to do only what is missing."""
    from euler_jax.cli import output

    if dry_run:
        if scheduler is not None or save_every is not None:
            raise ej.InputError("--dry-run times this machine and saves nothing; drop --scheduler and --save-every")
        with _notices():
            print(ej.sweep.estimate(spec, out, shard=shard, workers=workers))
        return
    if out is None:
        raise ej.InputError("--out is missing; name the folder to fill, or add --dry-run")
    saving = {} if save_every is None else {"save_every": save_every}
    with _notices(), output.progress() as progress:
        state = ej.sweep.run(spec, out, shard=shard, scheduler=scheduler, workers=workers, progress=progress, **saving)
    print(f"The sweep in {out} is {state}.")
    if state.complete:
        print(f"For figures and tables: euler-jax report {shlex.quote(str(out))}")


def status(folder: Folder) -> None:
    """Check every shard of a sweep, and say how far it has come."""
    state = ej.sweep.status(folder)
    print(f"The sweep in {folder} is {state}.")
    each = state.runs // len(state.by_agent)
    for label, finished in state.by_agent.items():
        print(f"  {finished:>{len(f'{each:,}')},} of {each:,}  {label}")
    for path in state.damaged:
        print(f"{path} is damaged; run the sweep again to redo it.")


def report(
    folder: Folder,
    runs: Annotated[
        bool, typer.Option("--runs", help="Also write runs.csv: a row for each run and checkpoint.")
    ] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Take what there is of an incomplete sweep.")] = False,
    out: flags.Out = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a sweep's mean curves to summary.csv, and its regret to regret.png, table.md and table.tex."""
    from euler_jax import files
    from euler_jax.cli import output
    from euler_jax.sweep import report as figures
    from euler_jax.sweep import report as tables

    with _notices():
        summary = ej.sweep.summary(folder, partial=partial)
        pages = figures.page_rows(summary.sizes["agent"], summary.sizes["environment"])
        drawn = {
            f"regret-{number}.png" if number > 1 else "regret.png": rows
            for number, rows in enumerate(itertools.islice(pages, _MOST_PAGES), 1)
        }
        names = ["summary.csv", *["runs.csv"] * runs, *drawn, *tables.TABLES]
        out = output.folder(out, "report", names, overwrite)
        with files.atomic(out / "summary.csv", overwrite=overwrite) as scratch:
            tables.write_summary(summary, scratch)
        for name, rows in drawn.items():
            output.save_figure(figures.page(summary, rows), out / name, overwrite)
        if runs:
            with files.atomic(out / "runs.csv", overwrite=overwrite) as scratch:
                tables.write_runs(folder, scratch, partial)
        try:
            texts = tables.regret_tables(folder, summary, partial)
        except ej.InputError as error:  # it alone needs a number for each run, and the rest is worth having without it
            warnings.warn(f"no table was written: {error}", stacklevel=1)
            texts, names = {}, [name for name in names if name not in tables.TABLES]
        for name, text in texts.items():
            with files.atomic(out / name, overwrite=overwrite) as scratch:
                scratch.write_text(text, encoding="utf-8")
    print(f"Wrote {', '.join(names)} in {out}")
    if next(pages, None):
        print(f"Only the first {_MOST_PAGES} figures are drawn; summary.csv has every curve.")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # looked up now, since a progress bar redirects it


@contextmanager
def _notices() -> Iterator[None]:
    """Print the library's notices and warnings as plain lines."""
    log, handler = logging.getLogger("euler_jax.sweep"), _Handler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log.warning("warning: %s", message)
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)

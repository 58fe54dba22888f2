"""The command behind scripts/reproduce_paper.py."""

import argparse
import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import joblib

import euler_jax as ej
from euler_jax import checks
from experiments.harness import folder, manual, report, study
from experiments.harness.entries import CRASHED, Entry, run_experiment
from experiments.harness.experiment import Experiment
from experiments.harness.runner import Runner

_SECONDS_BETWEEN_LINES = 30
_LAST_FIRST_SEED = 10**18  # which leaves room below 2^63 for the seeds after it


def main(
    claims: Sequence[Experiment],
    studies: Sequence[Experiment],
    arguments: Sequence[str] | None = None,
    *,
    processes: int = 1,
) -> int:
    """Run the command, and return its exit status.

    The status is 1 if an experiment crashed or a file could not be written, 2 for bad input, and 130 after Ctrl-C.
    Compiling, drawing and short runs leave cores idle, so on a CPU up to `processes` experiments run at once.
    """
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    try:
        if not options.list:
            return _reproduce(options, claims, studies, processes)
        if vars(options) != vars(parser.parse_args(["--list"])):
            raise ej.InputError("--list runs nothing, so it takes no other arguments")
        print("\n".join(f"{each.name:20} {each.title} ({each.place})" for each in (*claims, *studies)))
        return 0
    except (ej.InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ej.InputError) else 1
    except KeyboardInterrupt:
        print("\nStopped. Finished simulations are kept: give the same command to resume.", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Test each claim of the EULER paper by simulation, and report.")
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the experiments to run; by default all")
    add("--list", action="store_true", help="name the experiments, and stop")
    add("--quick", action="store_true", help="fewer seeds, fewer points and longer leaps")
    add("--out", type=Path, metavar="DIR", help="by default results/paper, or results/paper-quick")
    add("--seed-factor", type=int, default=1, metavar="N", help="run N times the seeds, as on a GPU")
    add("--first-seed", type=int, default=study.FIRST_SEED, metavar="N", help="by default %(default)s, as published")
    add(
        "--workers",
        type=int,
        metavar="N",
        help="cores or accelerators to use, for one experiment at a time; by default all",
    )
    add("--overwrite", action="store_true", help="start a new report in a folder that holds another")
    add("--docs", type=Path, metavar="DIR", help="also write the manual's page, DIR/paper.md, and its figures")
    return parser


def _heartbeat(name: str) -> Callable[[], None]:
    """Return a callback that counts simulations and prints a line now and then, even when the output is a log."""
    done = 0
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def beat() -> None:
        nonlocal done, due
        done += 1
        if time.monotonic() >= due:
            print(f"    {name}: {done:,} simulations so far", file=sys.stderr, flush=True)
            due = time.monotonic() + _SECONDS_BETWEEN_LINES

    return beat


def _timed(experiment: Experiment, runner: Runner, out: Path) -> tuple[Entry, float]:
    """Run one experiment, and return its entry and the seconds that it took."""
    began = time.monotonic()
    entry = run_experiment(experiment, dataclasses.replace(runner, after_each=_heartbeat(experiment.name)), out)
    return entry, time.monotonic() - began


def _reproduce(
    options: argparse.Namespace, claims: Sequence[Experiment], studies: Sequence[Experiment], processes: int
) -> int:
    """Run the chosen experiments, rewriting the report after each."""
    known = {experiment.name: experiment for experiment in (*claims, *studies)}
    names = list(dict.fromkeys(checks.choice("experiment", name, known) for name in options.names or known))
    if options.docs and (options.quick or options.names):
        raise ej.InputError("--docs needs the full run of every experiment; leave out --quick and the names")
    if options.docs and not options.docs.is_dir():
        raise ej.InputError(f"--docs is {options.docs}, which is not a folder; name the manual's, such as docs")
    out = options.out or Path("results", "paper-quick" if options.quick else "paper")
    workers = None if options.workers is None else checks.whole("--workers", options.workers)
    factor = checks.whole("--seed-factor", options.seed_factor)
    first_seed = checks.whole("--first-seed", options.first_seed, least=0, most=_LAST_FIRST_SEED)
    can_share_cores = workers is None and jax.default_backend() == "cpu"
    parallel = min(processes, len(names), joblib.cpu_count()) if can_share_cores else 1
    runner = Runner(out / "runs", options.quick, factor, workers, first_seed=first_seed, progress=parallel == 1)
    entries = folder.earlier_entries(out, runner.settings, known, overwrite=options.overwrite)

    def finished() -> tuple[list[Entry], list[Entry]]:
        finished_claims = [entries[claim.name] for claim in claims if claim.name in entries]
        return finished_claims, [entries[each.name] for each in studies if each.name in entries]

    def write() -> None:
        folder.write(out, runner.settings, *finished(), [name for name in known if name not in entries])

    write()  # The folder must never hold figures without a claims.json.
    print(f"Running {len(names)} of {len(known)} experiments, {parallel} at a time", file=sys.stderr, flush=True)
    warnings.filterwarnings("ignore", "A worker stopped")  # joblib replaces a worker whose memory has grown.
    pool: Any = joblib.Parallel(parallel, return_as="generator_unordered", batch_size=1)  # type: ignore[arg-type]
    for number, (entry, seconds) in enumerate(
        pool(joblib.delayed(_timed)(known[name], runner, out) for name in names), 1
    ):
        entries[entry["name"]] = entry
        write()
        text = f"{entry['name']}: {report.verdict_of(entry)} ({seconds:.0f} s)"
        print(f"[{number}/{len(names)}] {text}", file=sys.stderr, flush=True)
    print(f"Wrote {out / 'report.md'}")
    if crashed := [name for name in names if entries[name]["verdict"] == CRASHED]:
        unwritten = "; the manual's page was not written" if options.docs else ""
        print(f"error: {', '.join(crashed)} crashed{unwritten}", file=sys.stderr)
        return 1
    if options.docs:
        manual.publish(options.docs, out, runner.settings, *finished())
        print(f"Wrote {options.docs / 'paper.md'}")
    return 0

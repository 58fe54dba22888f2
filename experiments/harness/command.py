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
from experiments.harness.entries import CRASHED, Entry, carry_out
from experiments.harness.experiment import Experiment
from experiments.harness.lab import Lab

_SECONDS_A_LINE = 30
_LAST_FIRST_SEED = 10**18  # which leaves room below 2^63 for the seeds after it


def main(
    claims: Sequence[Experiment],
    studies: Sequence[Experiment],
    arguments: Sequence[str] | None = None,
    *,
    processes: int = 1,
) -> int:
    """The exit status is 1 if an experiment crashed or a file failed, 2 for bad input, and 130 after Ctrl-C.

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
    parser = argparse.ArgumentParser(description="Put each claim of the EULER paper to an experiment, and report.")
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
    """A line now and then, which a log gets too."""
    done, due = 0, time.monotonic() + _SECONDS_A_LINE

    def beat() -> None:
        nonlocal done, due
        done += 1
        if time.monotonic() >= due:
            print(f"    {name}: {done:,} simulations so far", file=sys.stderr, flush=True)
            due = time.monotonic() + _SECONDS_A_LINE

    return beat


def _timed(experiment: Experiment, lab: Lab, out: Path) -> tuple[Entry, float]:
    began = time.monotonic()
    entry = carry_out(experiment, dataclasses.replace(lab, after_each=_heartbeat(experiment.name)), out)
    return entry, time.monotonic() - began


def _reproduce(
    options: argparse.Namespace, claims: Sequence[Experiment], studies: Sequence[Experiment], processes: int
) -> int:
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
    shares = workers is None and jax.default_backend() == "cpu"
    at_once = min(processes, len(names), joblib.cpu_count()) if shares else 1
    lab = Lab(out / "runs", options.quick, factor, workers, first_seed=first_seed, progress=at_once == 1)
    entries = folder.earlier_entries(out, lab.settings, known, overwrite=options.overwrite)

    def finished() -> tuple[list[Entry], list[Entry]]:
        one, other = ([entries[each.name] for each in kind if each.name in entries] for kind in (claims, studies))
        return one, other

    def write() -> None:
        folder.write(out, lab.settings, *finished(), [name for name in known if name not in entries])

    write()  # so that figures never lie there without a claims.json
    print(f"Running {len(names)} of {len(known)} experiments, {at_once} at a time", file=sys.stderr, flush=True)
    warnings.filterwarnings("ignore", "A worker stopped")  # joblib renews one that has grown, and loses nothing
    pool: Any = joblib.Parallel(at_once, return_as="generator_unordered", batch_size=1)  # type: ignore[arg-type]
    for number, (entry, seconds) in enumerate(pool(joblib.delayed(_timed)(known[name], lab, out) for name in names), 1):
        entries[entry["name"]] = entry
        write()
        said = f"{entry['name']}: {report.verdict_of(entry)} ({seconds:.0f} s)"
        print(f"[{number}/{len(names)}] {said}", file=sys.stderr, flush=True)
    print(f"Wrote {out / 'report.md'}")
    if crashed := [name for name in names if entries[name]["verdict"] == CRASHED]:
        unwritten = "; the manual's page was not written" if options.docs else ""
        print(f"error: {', '.join(crashed)} crashed{unwritten}", file=sys.stderr)
        return 1
    if options.docs:
        manual.publish(options.docs, out, lab.settings, *finished())
        print(f"Wrote {options.docs / 'paper.md'}")
    return 0

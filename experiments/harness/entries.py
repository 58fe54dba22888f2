"""Run one experiment, and turn its findings into figures and an entry of claims.json."""

import math
import traceback
from pathlib import Path
from typing import Any

from euler_jax import files
from experiments.harness import study
from experiments.harness.experiment import Experiment
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Role, control_outcome, finding, rival_outcomes

Entry = dict[str, Any]
CRASHED = "crashed"
_TEXTS = ("name", "title", "place", "statement", "kind", "prediction", "margins", "corollary_of", "limits", "featured")
_FORMATS: dict[str, dict[str, Any]] = {"png": {"dpi": 130}, "pdf": {"metadata": {"CreationDate": None}}}


def blank_entry(experiment: Experiment) -> Entry:
    """Return an entry with every field and no findings. Only study 1 filled `at_large_sizes` and a check's `large`."""
    unknown = ("as_printed", "at_large_sizes", "verdict", "reason", "conclusion", "answer", "error")
    return {
        **{name: getattr(experiment, name) for name in _TEXTS},
        "study": study.NUMBER,
        **{name: [] for name in ("setting", "checks", "tables", "figures")},
        "control": experiment.control and {"what": experiment.control, "outcome": None},
        "rivals": {},
        **dict.fromkeys(unknown),
    }


def run_experiment(experiment: Experiment, runner: Runner, out: Path) -> Entry:
    """Run an experiment, and return its entry.

    An experiment that raises an error prints its traceback and gets the verdict "crashed", so that the others go on.
    """
    try:
        return blank_entry(experiment) | _findings(experiment, runner, out)
    except Exception as error:
        traceback.print_exc()
        return blank_entry(experiment) | {
            "verdict": CRASHED,
            "conclusion": CRASHED,
            "error": f"{type(error).__name__}: {error}",
        }


def _findings(experiment: Experiment, runner: Runner, out: Path) -> Entry:
    """Run, judge and draw an experiment, and return the fields of its entry that depend on the data."""
    data = experiment.run(runner)
    checks = experiment.judge(data)
    figures = []
    for number, figure in enumerate(experiment.draw(data), 1):
        stem = f"figures/{experiment.name}" + (f"_{number}" if number > 1 else "")
        for ending, options in _FORMATS.items():
            with files.atomic(out / f"{stem}.{ending}", overwrite=True) as scratch:
                figure.savefig(scratch, **options)
        figures.append(f"{stem}.png")
    tables = [
        {"title": title, "columns": list(table.columns), "rows": table.astype(str).to_numpy().tolist()}
        for title, table in experiment.tabulate(data).items()
    ]
    found = finding(checks)
    return {
        "setting": list(dict.fromkeys(part.attrs["setting"] for part in data.values() if part.attrs["setting"])),
        "checks": [_check(check) for check in checks],
        "tables": tables,
        "figures": figures,
        "control": experiment.control and {"what": experiment.control, "outcome": control_outcome(checks)},
        "rivals": rival_outcomes(checks),
        "as_printed": finding(checks, Role.PRINTED).verdict,
        **found._asdict(),
        "conclusion": found.conclusion(experiment.kind),
        "answer": experiment.answer(data),
    }


def _check(check: Check) -> dict[str, Any]:
    """Convert a check to JSON, which has no NaN and no infinity: both become null."""
    measured = {part: value if math.isfinite(value) else None for part, value in check.estimate._asdict().items()}
    rule = None if check.rule is None else str(check.rule)
    named = {"what": check.what, "role": check.role, "agent": check.agent}
    return {**named, **measured, "rule": rule, "outcome": check.outcome, "large": None}

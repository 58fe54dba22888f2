"""Carrying out one experiment, to its entry in claims.json and its figures."""

import math
import traceback
from pathlib import Path
from typing import Any

from euler_jax import files
from experiments.harness import study
from experiments.harness.experiment import Experiment
from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check, Role, control_outcome, finding, rival_outcomes

Entry = dict[str, Any]
CRASHED = "crashed"
_TEXTS = ("name", "title", "place", "statement", "kind", "prediction", "margins", "corollary_of", "limits", "featured")
_FORMATS: dict[str, dict[str, Any]] = {"png": {"dpi": 130}, "pdf": {"metadata": {"CreationDate": None}}}


def blank(experiment: Experiment) -> Entry:
    """Every field of an entry. `at_large_sizes`, like a check's `large`, was filled only in study 1."""
    unknown = ("as_printed", "at_large_sizes", "verdict", "reason", "conclusion", "answer", "error")
    return {
        **{name: getattr(experiment, name) for name in _TEXTS},
        "study": study.NUMBER,
        **{name: [] for name in ("setting", "checks", "tables", "figures")},
        "control": experiment.control and {"what": experiment.control, "outcome": None},
        "rivals": {},
        **dict.fromkeys(unknown),
    }


def carry_out(experiment: Experiment, lab: Lab, out: Path) -> Entry:
    """An experiment that fails prints its traceback and has the verdict "crashed", so that the others go on."""
    try:
        return blank(experiment) | _findings(experiment, lab, out)
    except Exception as error:
        traceback.print_exc()
        return blank(experiment) | {
            "verdict": CRASHED,
            "conclusion": CRASHED,
            "error": f"{type(error).__name__}: {error}",
        }


def _findings(experiment: Experiment, lab: Lab, out: Path) -> Entry:
    data = experiment.run(lab)
    checks, figures = experiment.judge(data), []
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
    """JSON has no NaN and no infinity, so those are null."""
    measured = {part: value if math.isfinite(value) else None for part, value in check.estimate._asdict().items()}
    rule = None if check.rule is None else str(check.rule)
    named = {"what": check.what, "role": check.role, "agent": check.agent}
    return {**named, **measured, "rule": rule, "outcome": check.outcome, "large": None}

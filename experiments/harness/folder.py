"""The output folder. It holds the entries of one kind of run, and a run of another kind does not replace them."""

import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import euler_jax as ej
from euler_jax import files
from experiments.harness import method, report
from experiments.harness.entries import Entry, blank
from experiments.harness.experiment import Experiment

FORMAT, FORMAT_VERSION = "euler_jax claims", 1
_CURE = "choose another --out, or add --overwrite to replace the report"


def earlier_entries(
    out: Path, settings: Mapping[str, Any], known: Mapping[str, Experiment], *, overwrite: bool
) -> dict[str, Entry]:
    """The entries to carry on from. This also finds out, before any work, whether the folder can be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise ej.InputError(f"cannot write in {out} ({error.strerror}); choose another --out") from error
    if overwrite:
        return {}
    if not (out / "claims.json").exists():
        if foreign := [name for name in ("report.md", "figures", report.PAGES) if (out / name).exists()]:
            raise ej.InputError(f"{out / foreign[0]} exists, with no claims.json beside it; {_CURE}")
        return {}
    theirs, entries = _read(out / "claims.json")
    first_study = "study" not in theirs
    for name in ("quick", "seed_factor") if first_study else settings:
        if (found := theirs.get(name)) != settings[name]:
            raise ej.InputError(f"{out} holds a report made with {name} = {found}, not {settings[name]}; {_CURE}")
    if not first_study:
        return entries
    _copy_report(out, out / "study-1")
    return {name: _of_first_study(entry, known[name]) for name, entry in entries.items() if name in known}


def _copy_report(out: Path, copy: Path) -> None:
    """Running an experiment again replaces its entry, and the old rules can no longer be run."""
    for path in (out / "claims.json", *out.glob("report.md"), *out.glob("figures/*.*")):
        with files.atomic(copy / path.relative_to(out), overwrite=True) as scratch:
            scratch.write_bytes(path.read_bytes())
    print(f"{out} holds a report of study 1, whose rules were others. It has been copied to {copy}.", file=sys.stderr)


def _of_first_study(entry: Entry, experiment: Experiment) -> Entry:
    """It stays in the report, marked and not counted, until its experiment is run again."""
    conclusion = f"{entry.get('verdict') or 'measured'}, by the rules of study 1"
    return blank(experiment) | entry | {"study": 1, "margins": None, "control": None, "conclusion": conclusion}


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Entry]]:
    try:
        held = json.loads(path.read_bytes())
        if (held["format"], held["format_version"]) == (FORMAT, FORMAT_VERSION):
            return dict(held["settings"]), {entry["name"]: entry for entry in (*held["claims"], *held["studies"])}
    except (KeyError, TypeError, ValueError) as error:
        raise ej.InputError(f"{path} is damaged, or was not written by this script; {_CURE}") from error
    raise ej.InputError(f"{path} is {held['format']} version {held['format_version']}, not {FORMAT_VERSION}; {_CURE}")


def write(
    out: Path, settings: Mapping[str, Any], claims: Sequence[Entry], studies: Sequence[Entry], not_run: Sequence[str]
) -> None:
    held = {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": settings, "not_run": not_run}
    write_text(out / "claims.json", json.dumps(held | {"claims": claims, "studies": studies}, indent=1) + "\n")
    write_text(out / "report.md", report.summary(settings, [*claims, *studies], not_run))
    pages = out / report.PAGES
    write_text(pages / "method.md", report.page(method.BLOCKS))
    for entry in (*claims, *studies):
        write_text(pages / f"{entry['name']}.md", report.entry_page(entry, entry["figures"], "report.md"))
    for name in not_run:  # a report that was overwritten may have had its page
        (pages / f"{name}.md").unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with files.atomic(path, overwrite=True) as scratch:
        scratch.write_text(text, encoding="utf-8")

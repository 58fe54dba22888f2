"""Read and write the output folder. A run never replaces a report that was made with other settings, unless told to."""

import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import euler_jax as ej
from euler_jax import files
from experiments.harness import method, report
from experiments.harness.entries import Entry, blank_entry
from experiments.harness.experiment import Experiment

FORMAT, FORMAT_VERSION = "euler_jax claims", 1
_ADVICE = "choose another --out, or add --overwrite to replace the report"


def earlier_entries(
    out: Path, settings: Mapping[str, Any], known: Mapping[str, Experiment], *, overwrite: bool
) -> dict[str, Entry]:
    """Return the entries that the folder already holds. Refuse a folder that cannot be written, before any work."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise ej.InputError(f"cannot write in {out} ({error.strerror}); choose another --out") from error
    if overwrite:
        return {}
    if not (out / "claims.json").exists():
        if foreign := [name for name in ("report.md", "figures", report.PAGES) if (out / name).exists()]:
            raise ej.InputError(f"{out / foreign[0]} exists, with no claims.json beside it; {_ADVICE}")
        return {}
    stored_settings, entries = _read(out / "claims.json")
    first_study = "study" not in stored_settings
    for name in ("quick", "seed_factor") if first_study else settings:
        if (found := stored_settings.get(name)) != settings[name]:
            raise ej.InputError(f"{out} holds a report made with {name} = {found}, not {settings[name]}; {_ADVICE}")
    if not first_study:
        return entries
    _copy_report(out, out / "study-1")
    return {name: _of_first_study(entry, known[name]) for name, entry in entries.items() if name in known}


def _copy_report(out: Path, copy: Path) -> None:
    """Copy a report of study 1. Its rules can no longer be run, and a new run would replace its entries."""
    for path in (out / "claims.json", *out.glob("report.md"), *out.glob("figures/*.*")):
        with files.atomic(copy / path.relative_to(out), overwrite=True) as scratch:
            scratch.write_bytes(path.read_bytes())
    print(f"{out} holds a report of study 1, whose rules were others. It has been copied to {copy}.", file=sys.stderr)


def _of_first_study(entry: Entry, experiment: Experiment) -> Entry:
    """Convert an entry of study 1. It stays in the report, marked and not counted, until it is run again."""
    conclusion = f"{entry.get('verdict') or 'measured'}, by the rules of study 1"
    return blank_entry(experiment) | entry | {"study": 1, "margins": None, "control": None, "conclusion": conclusion}


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Entry]]:
    """Return the settings and the entries in a claims.json."""
    try:
        document = json.loads(path.read_bytes())
        if (document["format"], document["format_version"]) == (FORMAT, FORMAT_VERSION):
            return dict(document["settings"]), {
                entry["name"]: entry for entry in (*document["claims"], *document["studies"])
            }
    except (KeyError, TypeError, ValueError) as error:
        raise ej.InputError(f"{path} is damaged, or was not written by this script; {_ADVICE}") from error
    raise ej.InputError(
        f"{path} is {document['format']} version {document['format_version']}, not {FORMAT_VERSION}; {_ADVICE}"
    )


def write(
    out: Path, settings: Mapping[str, Any], claims: Sequence[Entry], studies: Sequence[Entry], not_run: Sequence[str]
) -> None:
    """Write claims.json, the summary and a page for each entry."""
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": settings, "not_run": not_run}
    write_text(out / "claims.json", json.dumps(document | {"claims": claims, "studies": studies}, indent=1) + "\n")
    write_text(out / "report.md", report.summary(settings, [*claims, *studies], not_run))
    pages = out / report.PAGES
    write_text(pages / "method.md", report.page(method.BLOCKS))
    for entry in (*claims, *studies):
        write_text(pages / f"{entry['name']}.md", report.entry_page(entry, entry["figures"], "report.md"))
    for name in not_run:  # a report that was overwritten may have had its page
        (pages / f"{name}.md").unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a text file atomically."""
    with files.atomic(path, overwrite=True) as scratch:
        scratch.write_text(text, encoding="utf-8")

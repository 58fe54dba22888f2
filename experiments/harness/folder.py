"""The output folder. It holds the entries of one kind of run, and a run of another kind does not replace them."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import euler_jax as ej
from euler_jax import files
from experiments.harness import report
from experiments.harness.entries import Entry

FORMAT, FORMAT_VERSION = "euler_jax claims", 1
_CURE = "choose another --out, or add --overwrite to replace the report"


def earlier_entries(out: Path, settings: Mapping[str, Any], *, overwrite: bool) -> dict[str, Entry]:
    """The entries to carry on from. This also finds out, before any work, whether the folder can be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise ej.InputError(f"cannot write in {out} ({error.strerror}); choose another --out") from error
    if overwrite:
        return {}
    if not (out / "claims.json").exists():
        if foreign := [name for name in ("report.md", "figures") if (out / name).exists()]:
            raise ej.InputError(f"{out / foreign[0]} exists, with no claims.json beside it; {_CURE}")
        return {}
    theirs, entries = _read(out / "claims.json")
    for name, value in settings.items():
        if theirs.get(name) != value:
            raise ej.InputError(f"{out} holds a report made with {name} = {theirs.get(name)}, not {value}; {_CURE}")
    return entries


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
    write_text(out / "report.md", report.full(settings, [*claims, *studies], not_run))


def write_text(path: Path, text: str) -> None:
    with files.atomic(path, overwrite=True) as scratch:
        scratch.write_text(text, encoding="utf-8")

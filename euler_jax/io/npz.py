"""A model as a NumPy archive: our own list of outcomes, or a user's arrays P and R."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io import arrays, table
from euler_jax.io.columns import COLUMNS, STORED
from euler_jax.io.rows import Rows
from euler_jax.io.source import FORMAT, REPLACEABLE, Source, check_version, listing
from euler_jax.mdp.model import MDP
from euler_jax.mdp.settings import by_label

MOST_BYTES = 4_000_000_000
_WRITTEN = (*REPLACEABLE, "name", "state_names", "action_names")
_DENSE = ("P", "R", "layout", *STORED)
_LISTED = tuple(dict.fromkeys((*table.ROLES, *STORED)))


def write(mdp: MDP, path: Path) -> None:
    version, extra, columns = listing(mdp)
    settings = {key: value for key in _WRITTEN if (value := getattr(mdp, key)) is not None}
    if "start_sequence" in settings:
        del settings["start"]
    stored: dict[str, Any] = columns | settings | extra
    with path.open("wb") as file:  # given a path, NumPy would add ".npz" to a name that ends in ".NPZ"
        np.savez(file, format=FORMAT, format_version=version, **stored)


def read(path: Path, reading: table.Reading, layout: str | None, given: Mapping[str, Any]) -> Source:
    """`given` are the caller's settings, which replace the archive's."""
    held = _load(path)
    if ours := str(held.get("format")) == FORMAT:
        check_version(np.asarray(held.get("format_version")).tolist())
    keys, columns = list(held), reading.columns
    dense, listed = columns.candidates(keys, _DENSE), columns.candidates(keys, _LISTED)
    is_dense = "P" in dense and "R" in dense and (held[keys[dense["P"][0]]].ndim > 1 or bool(reading.missing(listed)))
    if not is_dense and reading.missing(listed):
        raise InputError(
            f"it holds {', '.join(held) or 'nothing':.200}; it needs P and R, or {', '.join(COLUMNS)}. "
            "Name yours as in columns={'P': 'T', 'R': 'rew'}"
        )
    found = {role: held[keys[at]] for role, at in columns.assign(keys, _DENSE if is_dense else _LISTED, "key").items()}
    by_row = () if is_dense else [role for role in table.ROLES if role in found]
    by_row = [role for role in by_row if role != "available" or found[role].ndim == 1]
    settings = {key: _setting(key, found[key]) for key in STORED if key in found and key not in by_row}
    if is_dense:
        if reading.rewards is not None:
            raise InputError("it holds the array R, and rewards is for tables; leave that option out")
        columns.check_used()
        layout = _setting("layout", found["layout"]) if layout is None and "layout" in found else layout
        source = arrays.read(found["P"], found["R"], layout, given.get("available", settings.get("available")))
    elif layout is not None:
        raise InputError("it lists outcomes, which have no layout; leave that option out")
    else:
        source = _listed({role: found[role] for role in by_row}, reading, settings)
        settings = by_label(settings, source.settings["state_names"])
    return source._replace(settings={"name": None if ours else path.stem} | source.settings | settings)


def _setting(key: str, array: np.ndarray) -> Any:
    """MATLAB and R have no scalars, so one value may come in an array."""
    scalar = key in ("horizon", "discount", "tolerance", "reward_sd", "reward_noise", "known_end", "name", "layout")
    return array.item() if scalar and array.size == 1 else array.tolist()


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                size = sum(member.file_size for member in archive.zip.infolist())  # type: ignore[union-attr]
                if size > MOST_BYTES:
                    raise InputError(
                        f"it unpacks to {size / 1e9:,.1f} GB and the limit is {MOST_BYTES / 1e9:g} GB; "
                        "store a list of outcomes, not dense arrays"
                    )
                checks.memory("reading it", 2 * size, "use a smaller model")
                return {key: np.asarray(array) for key, array in archive.items()}
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, ValueError) as error:
            raise InputError(
                "it is damaged, is no .npz archive, or holds pickled objects, which are never loaded; "
                "save plain arrays with numpy.savez, or use MDP.to_file"
            ) from error


def _listed(cells: dict[str, Any], reading: table.Reading, settings: Mapping[str, Any]) -> Source:
    shapes = {column.shape for column in cells.values()}
    if len(shapes) > 1 or cells["state"].ndim != 1 or not cells["state"].size:
        raise InputError(f"{', '.join(cells)} have shapes {sorted(shapes)}; they must be lists of one length")
    if reading.rewards is not None and "reward" in cells:
        raise InputError("it holds the column reward, and rewards is given too; keep one")
    rows = Rows("row", reading.decimal)
    rows.extend(np.arange(len(cells["state"])), cells)
    source = table.read(rows, reading)
    for key in ("state_names", "action_names"):
        if key in settings and (own := source.settings[key]):
            raise InputError(f"it has {key}, but its rows use {', '.join(own):.60}; number them from 0, with no gaps")
    return source

"""Read and write a model as a NumPy archive, which holds either the columns of a table or arrays P and R."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io import arrays, source, table
from euler_jax.io.columns import COLUMNS, ROLES, STORED, TableOptions
from euler_jax.io.rows import Rows
from euler_jax.io.source import FORMAT, FORMAT_VERSION, ROW_COUNT, Source
from euler_jax.mdp.model import MDP
from euler_jax.mdp.settings import by_label

MAX_BYTES = 4_000_000_000
_ARRAY_ROLES = ("P", "R", "layout", *STORED)
_TABLE_ROLES = tuple(dict.fromkeys((*ROLES, *STORED)))


def write(mdp: MDP, path: Path) -> None:
    """Write a model as the columns of a table, and its settings."""
    stored: dict[str, Any] = source.stored_columns(mdp) | source.stored_settings(mdp)
    stored |= {key: value for key in ("state_names", "action_names") if (value := getattr(mdp, key))}
    stored[ROW_COUNT] = len(stored["state"])
    with path.open("wb") as file:  # Given a path, NumPy would add ".npz" to a name that ends in ".NPZ".
        np.savez(file, format=FORMAT, format_version=FORMAT_VERSION, **stored)


def read(path: Path, options: TableOptions, layout: str | None, given: Mapping[str, Any]) -> Source:
    """Read a model. `given` are the caller's settings, which replace the archive's."""
    held = _load(path)
    version = None
    if str(held.get("format")) == FORMAT:
        version = np.asarray(held.get("format_version", "missing")).tolist()
        written = checks.whole(ROW_COUNT, held[ROW_COUNT]) if ROW_COUNT in held else None
        source.check_stored(version, written, np.size(held.get("state", ())))
    keys, columns = list(held), options.columns
    as_arrays = columns.candidates(keys, _ARRAY_ROLES)
    is_table = not options.missing(columns.candidates(keys, _TABLE_ROLES))
    is_arrays = {"P", "R"} <= as_arrays.keys() and (held[keys[as_arrays["P"][0]]].ndim > 1 or not is_table)
    if not is_arrays and not is_table:
        raise InputError(
            f"it holds {', '.join(held) or 'nothing':.200}; it needs P and R, or {', '.join(COLUMNS)}. "
            "Name yours as in columns={'P': 'T', 'R': 'rew'}"
        )
    position = columns.assign(keys, _ARRAY_ROLES if is_arrays else _TABLE_ROLES, "key")
    found = {role: held[keys[at]] for role, at in position.items()}
    if is_arrays:
        model = _read_arrays(found, options, layout, given)
    elif layout is not None:
        raise InputError("it lists outcomes, which have no layout; leave that option out")
    else:
        model = _read_table(found, options, complete=version in (1, 2))
    return replace(model, settings={"name": path.stem if version is None else None} | model.settings)


def _read_arrays(
    found: dict[str, np.ndarray], options: TableOptions, layout: str | None, given: Mapping[str, Any]
) -> Source:
    if options.rewards is not None:
        raise InputError("it holds the array R, and rewards is for tables; leave that option out")
    options.columns.check_used()
    if layout is None and "layout" in found:
        layout = _setting("layout", found["layout"])
    settings = {key: _setting(key, found[key]) for key in STORED if key in found}
    return replace(arrays.read(found["P"], found["R"], layout, settings | dict(given)), settings=settings)


def _read_table(found: dict[str, np.ndarray], options: TableOptions, *, complete: bool) -> Source:
    cells = {role: found[role] for role in ROLES if role in found}
    if "available" in cells and cells["available"].ndim != 1:  # It is the option, and not a column.
        del cells["available"]
    settings = {key: _setting(key, found[key]) for key in STORED if key in found and key not in cells}
    shapes = {column.shape for column in cells.values()}
    if len(shapes) > 1 or cells["state"].ndim != 1 or not cells["state"].size:
        raise InputError(f"{', '.join(cells)} have shapes {sorted(shapes)}; they must be lists of one length")
    if options.rewards is not None and "reward" in cells:
        raise InputError("it holds the column reward, and rewards is given too; keep one")
    model = table.read(Rows(cells, np.arange(len(cells["state"])), "row", options.decimal), options, complete=complete)
    for key in ("state_names", "action_names"):
        if key in settings and (own := model.settings[key]):
            raise InputError(f"it has {key}, but its rows use {', '.join(own):.60}; number them from 0, with no gaps")
    return replace(model, settings=model.settings | by_label(settings, model.settings["state_names"]))


def _setting(key: str, array: np.ndarray) -> Any:
    """Convert a stored setting to plain Python. MATLAB and R have no scalars, so one value may come in an array."""
    scalar = key in ("horizon", "discount", "tolerance", "reward_sd", "reward_noise", "known_end", "name", "layout")
    return array.item() if scalar and array.size == 1 else array.tolist()


def _load(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                size = sum(member.file_size for member in archive.zip.infolist())  # type: ignore[union-attr]
                if size > MAX_BYTES:
                    raise InputError(
                        f"it unpacks to {size / 1e9:,.1f} GB and the limit is {MAX_BYTES / 1e9:g} GB; "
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

"""A sweep as tidy CSV files."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, TextIO

import xarray as xr

from euler_jax.files import checked_path
from euler_jax.results.variables import ABSENT, CURVE
from euler_jax.sweep.store.reading import Reader

_ROWS_AT_ONCE = 2**18


def write_summary(summary: xr.Dataset, path: Path) -> None:
    """A row for each agent, environment, curve and checkpoint. Curves that an agent lacks have no rows."""
    curves = [name for name, variable in summary.data_vars.items() if "statistic" in variable.dims]
    columns = ["agent", "caveat", "environment", "curve", "episode", *summary["statistic"].values, "units", "over"]
    with path.open("w", encoding="utf-8", newline="") as file:
        for agent in range(summary.sizes["agent"]):
            own = _as_text(summary.isel(agent=[agent]), "agent", "environment", "caveat")
            table = own[curves].to_dataarray("curve").to_dataset("statistic").assign(units=own["units"])
            frame = table.to_dataframe(["agent", "environment", "curve", "episode"]).reset_index()
            _append(frame.dropna(subset="mean")[columns], file)


def write_runs(folder: Path, path: Path, partial: bool) -> None:
    """A row for each run and checkpoint, with a column for each curve. What was not measured is an empty cell."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for piece in Reader(checked_path("folder", folder), partial).pieces():
            runs = _as_text(piece.runs, "agent", "instance").reset_coords(drop=True)
            runs = runs[[name for name, variable in runs.data_vars.items() if variable.dims == CURVE]]
            step = max(1, _ROWS_AT_ONCE * runs.sizes["seed"] // runs["regret"].size)
            for start in range(0, runs.sizes["seed"], step):
                frame = runs.isel(seed=slice(start, start + step)).to_dataframe(CURVE)
                frame["violations"] = frame["violations"].astype("Int64").mask(frame["violations"] == ABSENT)
                _append(frame.reset_index(), file)


def _append(frame: Any, file: TextIO) -> None:
    frame.to_csv(file, header=file.tell() == 0, index=False, lineterminator="\n")


def _as_text(dataset: xr.Dataset, *labels: Hashable) -> xr.Dataset:
    """An apostrophe keeps a spreadsheet from reading a label as a formula, a number or a date."""
    return dataset.assign_coords(
        {
            name: (dataset[name].dims, [f"'{x}" if x and not x[0].isalpha() else x for x in dataset[name].values])
            for name in labels
        }
    )

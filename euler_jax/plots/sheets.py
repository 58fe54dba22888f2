"""The command's figures of what a run recorded on request."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from euler_jax.mdp import MDP
from euler_jax.plots.records import BONUS_TERMS, bonus_terms, mistakes, regret_by_pair, stopping_time

_COLUMNS, _PANEL = 3, (6.4, 4.2)
Cell = tuple[xr.Dataset, MDP]  # one agent's runs on one instance


def sheet_names(record: Collection[str], epsilons: bool, pool: bool = False) -> list[str]:
    """List the names that `sheets` may give, known before the run."""
    asked = {
        "mistakes": epsilons,
        "stopping_time": epsilons,
        "regret_by_pair": not pool and ("regret_by_pair" in record or "all" in record),
        "bonus_terms": not pool and ("reports" in record or "all" in record),
    }
    return [name for name in asked if asked[name]]


def sheets(result: xr.Dataset, mdps: Sequence[MDP], pool: bool = False) -> dict[str, Figure]:
    """Draw each figure whose variables the result has, by name. Pooled instances have no figure of their own."""
    places = itertools.product(range(result.sizes["agent"]), enumerate(() if pool else mdps))
    cells = [(result.isel(agent=agent, instance=instance), mdp) for agent, (instance, mdp) in places]
    figures = {}
    for name, variable, draw in (("mistakes", "mistakes", mistakes), ("stopping_time", "certified_at", stopping_time)):
        if variable in result and result[variable].notnull().any():
            figures[name] = Figure(
                figsize=(8, _PANEL[1] + 0.25 * max(len(cells), result.sizes["agent"])), layout="constrained"
            )
            draw(result, figures[name].subplots(), pool=pool)
    if cells and "regret_by_pair" in result:
        figures["regret_by_pair"] = _panels(regret_by_pair, cells)
    if reporting := [cell for cell in cells if all(n in result and cell[0][n].notnull().any() for n in BONUS_TERMS)]:
        figures["bonus_terms"] = _panels(bonus_terms, reporting)
    return figures


def _panels(draw: Callable[..., Axes], cells: Sequence[Cell]) -> Figure:
    """Draw a panel for each agent and instance."""
    rows, columns = math.ceil(len(cells) / _COLUMNS), min(len(cells), _COLUMNS)
    figure = Figure(figsize=(_PANEL[0] * columns, _PANEL[1] * rows), layout="constrained")
    for number, (runs, mdp) in enumerate(cells, 1):
        draw(runs, figure.add_subplot(rows, columns, number), mdp=mdp)
    return figure

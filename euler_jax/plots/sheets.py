"""The command's figures of what a run recorded on request."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from euler_jax.mdp import MDP
from euler_jax.plots.records import BONUS_TERMS, bonus_terms, mistakes, regret_by_pair

_COLUMNS, _PANEL = 3, (6.4, 4.2)
Cell = tuple[xr.Dataset, MDP]  # one agent's runs on one instance


def sheet_names(record: Collection[str], epsilons: bool) -> list[str]:
    """The names that `sheets` may give, known before the run."""
    asked = {"mistakes": epsilons, "regret_by_pair": "regret_by_pair" in record, "bonus_terms": "reports" in record}
    return [name for name in asked if asked[name]]


def sheets(result: xr.Dataset, mdps: Sequence[MDP]) -> dict[str, Figure]:
    """Each figure whose variables the result has, by name."""
    places = itertools.product(range(result.sizes["agent"]), enumerate(mdps))
    cells = [(result.isel(agent=agent, instance=instance), mdp) for agent, (instance, mdp) in places]
    figures = {}
    if "mistakes" in result:
        figures["mistakes"] = Figure(figsize=(10, max(_PANEL[1], 1 + 0.35 * len(cells))), layout="constrained")
        legend = mistakes(result, figures["mistakes"].subplots()).get_legend()
        assert legend is not None
        legend.set(loc="upper left", bbox_to_anchor=(1, 1), frame_on=False, alignment="left")
    if "regret_by_pair" in result:
        figures["regret_by_pair"] = _panels(regret_by_pair, cells)
    if reporting := [cell for cell in cells if all(n in result and cell[0][n].notnull().any() for n in BONUS_TERMS)]:
        figures["bonus_terms"] = _panels(bonus_terms, reporting)
    return figures


def _panels(draw: Callable[..., Axes], cells: Sequence[Cell]) -> Figure:
    rows, columns = math.ceil(len(cells) / _COLUMNS), min(len(cells), _COLUMNS)
    figure = Figure(figsize=(_PANEL[0] * columns, _PANEL[1] * rows), layout="constrained")
    for number, (runs, mdp) in enumerate(cells, 1):
        draw(runs, figure.add_subplot(rows, columns, number), mdp=mdp)
    return figure

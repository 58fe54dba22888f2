"""`table`: final means and their intervals, as text for a paper."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.stats.bands import confidence_band, units
from euler_jax.stats.escaping import latex_text, markdown_text

_SIGNS = {"lowest": 1, "highest": -1}
_PLAIN_POWERS = range(-3, 7)  # others are written as powers of ten
_DIGITS_ALONE, _MOST_DIGITS = 4, 7  # of a mean with no interval, and of any
_LATEX_POWER = r"\rule{0pt}{2.5ex}$\times 10^{%d}$"  # the strut keeps the exponent clear of the line above


class Cell(NamedTuple):
    """A mean, half its interval's width, and whether it is the best of its column or tied with that."""

    mean: float
    half: float
    bold: bool


def table(
    values: xr.DataArray, *, format: str = "markdown", level: float = 0.95, over: str = "seed", best: str = "lowest"
) -> str:
    """Each agent's mean and t interval at the last checkpoint, with a column for each instance.

    The best of a column is bold, and so is each agent whose paired difference from it has a t interval that holds 0.
    That does not allow for having chosen the best from the data. A mean with a missing run is a dash. Labels are
    escaped and carry their caveats.

    Args:
        values: One variable of a result. The columns may be another dimension, such as epsilon, for one instance.
        format: "markdown", or "latex" for a `tabular` that needs no package.
        level: The coverage of both kinds of interval.
        over: The independent unit. With "instance" they are pooled into one column.
        best: "lowest" or "highest".
    """
    checks.choice("format", format, _FORMATS)
    sign = _SIGNS[checks.choice("best", best, _SIGNS)]
    final = units(values, over).isel(episode=-1, missing_dims="ignore")
    if "agent" not in final.coords or final["agent"].dims not in ((), ("agent",)) or over == "agent":
        raise InputError("a table has a row for each agent; pass values that have their agent dimension")
    if not final.size:
        raise InputError("values is empty; select at least one agent, instance and seed")
    final = final if "agent" in final.dims else final.expand_dims("agent")
    final = final.squeeze([dim for dim in final.dims if dim not in ("agent", over) and final.sizes[dim] == 1])
    across = [str(dim) for dim in final.dims if dim not in ("agent", over)]
    if len(across) > 1:
        raise InputError(f"values has both {across[0]} and {across[1]}, and only one can be the columns; select one")
    if across:
        (dim,) = across
        heads = [f"{dim} = " * (dim != "instance") + str(label) for label in final[dim].values]
        samples = final.transpose(dim, "agent", over).values
    else:
        heads = [str(final["instance"].item()) if over != "instance" and "instance" in final.coords else "mean"]
        samples = [final.transpose("agent", over).values]
    return written(row_labels(final), heads, [column(sample, level, sign) for sample in samples], format)


def row_labels(labelled: xr.DataArray | xr.Dataset) -> list[str]:
    agents = labelled["agent"].values
    caveats = np.broadcast_to(labelled.coords.get("caveat", ""), agents.shape)
    return [f"{agent} [{caveat}]" if caveat else str(agent) for agent, caveat in zip(agents, caveats, strict=True)]


def column(sample: np.ndarray, level: float, sign: int = 1) -> list[Cell]:
    """From [agent, unit]. The best has the lowest mean, once that is multiplied by `sign`."""
    values = xr.DataArray(np.where(np.isfinite(sample), sample, np.nan), dims=("agent", "seed"))
    band = confidence_band(values, level=level)
    leader = np.nan_to_num(sign * band["centre"].values, nan=np.inf).argmin()
    behind = confidence_band(sign * (values - values[leader]), level=level)
    tied = (behind["low"] <= 0) | (behind["centre"] <= 0)  # a single run has no interval
    return list(map(Cell, band["centre"].values, (band["high"] - band["centre"]).values, tied.values))


def written(rows: Sequence[str], heads: Sequence[str], columns: Sequence[Sequence[Cell]], format: str) -> str:
    words = _FORMATS[format]
    lines = [["agent", *heads], *([row] for row in rows)]
    lines = [[words.escape(" ".join(label.split())) for label in line] for line in lines]
    for line, *cells in zip(lines[1:], *columns, strict=True):
        line += [_entry(cell, words) for cell in cells]
    return words.lay_out(lines)


class _Format(NamedTuple):
    escape: Callable[[str], str]
    lay_out: Callable[[list[list[str]]], str]
    missing: str
    minus: str
    plus_minus: str
    power: str
    bold: str


def _entry(cell: Cell, words: _Format) -> str:
    """Two digits of the interval, and the mean to the same place. No whole digit is rounded away."""
    if math.isnan(cell.mean):
        return words.missing
    numbers = [cell.mean] if math.isnan(cell.half) else [cell.mean, cell.half]
    size = _power(max(map(abs, numbers)))
    place = max(_power(cell.half) - 1, size + 1 - _MOST_DIGITS) if cell.half > 0 else size + 1 - _DIGITS_ALONE
    power = 0 if size in _PLAIN_POWERS else size
    shown = [f"{number / 10.0**power:z,.{max(0, power - place)}f}" if number else "0" for number in numbers]
    text = f" {words.plus_minus} ".join(shown).replace("-", words.minus)
    if power:
        text = (f"({text})" if len(shown) > 1 else text) + words.power % power
    return words.bold % text if cell.bold else text


def _power(number: float) -> int:
    return math.floor(math.log10(number)) if number else 0


def _tabular(lines: list[list[str]]) -> str:
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _pipes(lines: list[list[str]]) -> str:
    head, *body = lines
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---", *["---:"] * (len(head) - 1)], *body))


_FORMATS = {
    "markdown": _Format(markdown_text, _pipes, "—", "-", "±", "e%d", "**%s**"),
    "latex": _Format(latex_text, _tabular, "---", "$-$", r"$\pm$", _LATEX_POWER, r"\textbf{\boldmath %s}"),
}

"""Write final means and their intervals as a Markdown or LaTeX table."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from pylatexenc.latexencode import unicode_to_latex

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.stats.comparison import sign_of, standings
from euler_jax.stats.runs import final, noted, notes, require_distinct, units

_PLAIN_POWERS = range(-3, 7)  # others are written as powers of ten
_DIGITS_ALONE, _MOST_DIGITS = 4, 7  # significant digits of a mean with no interval, and the most of any mean
_MOST_LOPSIDED = 1.25  # the ratio of an interval's two sides up to which it is written as ± the longer
_LATEX_POWER = r"\rule{0pt}{2.5ex}$\times 10^{%d}$"  # the strut keeps the exponent clear of the line above
# Where pylatexenc would leave a sign that a table misreads, or take it from a bitmap (Type 3) font.
_LATEX_SIGNS = {
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after the end of a row they would be its arguments
    **{sign: f"$^{digit}$" for digit, sign in enumerate("¹²³", 1)},
    **{"|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\`{}", "$": r"$\$$", "µ": r"$\mu$", "·": r"$\cdot$"},
    **{"→": r"$\to$", "←": r"$\gets$", "÷": r"$\div$", "°": r"$^\circ$", "\N{MULTIPLICATION SIGN}": r"$\times$"},
}


class Cell(NamedTuple):
    """One entry of a table.

    Attributes:
        mean: The mean over the units.
        low, high: The ends of its interval.
        bold: Whether it is the best of its column, or tied with the best.
        censored: The number of units that are infinite.
        units: The number of units.
    """

    mean: float
    low: float
    high: float
    bold: bool
    censored: int
    units: int


def table(
    values: xr.DataArray, *, format: str = "markdown", level: float = 0.95, over: str = "seed", best: str = "lowest"
) -> str:
    """Write each agent's mean and its interval at the latest checkpoint, with a column for each instance.

    The best of a column is bold, and so is every agent that `ranking` would not show as clearly behind it. A mean with
    a missing run is a dash, and one with a censored run is infinite. Neither is ever bold. An interval that is much
    longer on one side is written with both its ends. Labels are escaped, and carry their caveats.

    Args:
        values: One variable of a result. For one instance, the columns may be another dimension, such as epsilon.
        format: "markdown", or "latex" for a `tabular` that needs no package.
        level: The coverage of each mean's interval, and of all the ties in one column together.
        over: The independent unit. With "instance", the instances are pooled into one column.
        best: "lowest" or "highest".

    Returns:
        The table's text.

    Example:
        >>> import xarray as xr
        >>> import euler_jax as ej
        >>> regret = xr.DataArray([[10, 11, 12], [20, 22, 24]], {"agent": ["a", "b"]}, ("agent", "seed"))
        >>> print(ej.stats.table(regret), end="")
        | agent | mean |
        | --- | ---: |
        | a | **11.0 ± 2.5** |
        | b | 22.0 ± 5.0 |
    """
    checks.choice("format", format, _FORMATS)
    sign = sign_of(best)
    runs = final(values)
    latest = units(runs, over)
    if "agent" not in runs.coords or runs["agent"].dims not in ((), ("agent",)) or over == "agent":
        raise InputError("a table has a row for each agent; pass values that have their agent dimension")
    if not latest.size:
        raise InputError("values is empty; select at least one agent, instance and seed")
    if "agent" not in runs.dims:
        runs, latest = runs.expand_dims("agent"), latest.expand_dims("agent")
    require_distinct(latest, "agent")
    latest = latest.squeeze([dim for dim in latest.dims if dim not in ("agent", over) and latest.sizes[dim] == 1])
    across = [str(dim) for dim in latest.dims if dim not in ("agent", over)]
    if len(across) > 1:
        raise InputError(f"values has both {across[0]} and {across[1]}, and only one can be the columns; select one")
    if across:
        (dim,) = across
        heads = [str(label) if dim == "instance" else f"{dim} = {label}" for label in latest[dim].values]
        samples = [latest.isel({dim: index}) for index in range(len(heads))]
    else:
        heads = [str(latest["instance"].item()) if over != "instance" and "instance" in latest.coords else "mean"]
        samples = [latest]
    return written(row_labels(runs), heads, [column(sample, over, level, sign) for sample in samples], format)


def row_labels(runs: xr.DataArray | xr.Dataset) -> list[str]:
    """List the agents' labels, each with the caveats that it has anywhere in its row."""
    return [noted(agent, notes(runs.isel(agent=row), runs)) for row, agent in enumerate(runs["agent"].values)]


def column(sample: xr.DataArray, over: str, level: float, sign: int = 1) -> list[Cell]:
    """Make a column from values over agents and units. The best has the lowest mean, once multiplied by `sign`."""
    found = standings(sample.astype(float), over, level, sign)
    tied = (found["behind_low"] <= 0) | (found["behind"] <= 0)  # a single unit has no interval
    parts = found["mean"], found["low"], found["high"], tied, (abs(sample) == np.inf).sum(over)
    return [Cell(*entry, units=sample.sizes[over]) for entry in zip(*(part.values for part in parts), strict=True)]


def written(rows: Sequence[str], heads: Sequence[str], columns: Sequence[Sequence[Cell]], format: str) -> str:
    """Lay out a table from its row labels, its column heads and its columns."""
    words = _FORMATS[format]
    lines = [["agent", *heads], *([row] for row in rows)]
    lines = [[words.escape(" ".join(label.split())) for label in line] for line in lines]
    for line, *cells in zip(lines[1:], *columns, strict=True):
        line += [_entry(cell, words) for cell in cells]
    return words.lay_out(lines)


class _Format(NamedTuple):
    """How one output format writes text, numbers and the whole table."""

    escape: Callable[[str], str]
    lay_out: Callable[[list[list[str]]], str]
    missing: str
    infinity: str
    minus: str
    plus_minus: str
    power: str
    bold: str


def _entry(cell: Cell, words: _Format) -> str:
    """Write two digits of the interval, and the mean to the same place. No whole digit is rounded away."""
    if math.isnan(cell.mean):
        return words.missing
    if math.isinf(cell.mean):
        infinity = _written([cell.mean], 0, words)
        return infinity if cell.censored == cell.units else f"{infinity} in {cell.censored:,} of {cell.units:,}"
    below, above = cell.mean - cell.low, cell.high - cell.mean
    if math.isnan(above):
        text = _written([cell.mean], above, words)
    elif max(below, above) <= _MOST_LOPSIDED * min(below, above) < math.inf:
        text = _written([cell.mean, max(below, above)], max(below, above), words)
    else:
        near = max(min(below, above), min(max(below, above), abs(cell.mean)) / 10)
        near = near if near < math.inf else 0  # With no finite end, the mean is written as if it had no interval.
        precisions = (cell.mean, near), (cell.low, max(below, near)), (cell.high, max(above, near))
        text = "{} ({} to {})".format(*(_written([number], margin, words) for number, margin in precisions))
    return words.bold % text if cell.bold else text


def _written(numbers: list[float], margin: float, words: _Format) -> str:
    """Write a number, or a number and its margin, to the place of the margin's second digit."""
    if math.isinf(numbers[0]):
        return words.infinity if numbers[0] > 0 else words.minus + words.infinity
    size = _power(max(map(abs, numbers)))
    place = max(_power(margin) - 1, size + 1 - _MOST_DIGITS) if margin > 0 else size + 1 - _DIGITS_ALONE
    size = _power(round(max(map(abs, numbers)), -place))  # 9.96 may have become 10
    power = 0 if size in _PLAIN_POWERS else size
    shown = [f"{number / 10.0**power:z,.{max(0, power - place)}f}" if number else "0" for number in numbers]
    text = f" {words.plus_minus} ".join(shown).replace("-", words.minus)
    if power:
        text = (f"({text})" if len(shown) > 1 else text) + words.power % power
    return text


def _power(number: float) -> int:
    return math.floor(math.log10(number)) if number else 0


def _latex_text(label: str) -> str:
    """Escape a label for LaTeX. Accented letters and other scripts stay as they are, for TeX's own input encoding."""

    def escape(sign: str) -> str:
        if sign in _LATEX_SIGNS:
            return _LATEX_SIGNS[sign]
        if sign.isalpha() and not unicodedata.name(sign, "").startswith("GREEK"):
            return sign
        return unicode_to_latex(sign, unknown_char_warning=False)

    # TeX needs an accent joined to its letter, and stops at a sign that prints nothing.
    signs = filter(str.isprintable, unicodedata.normalize("NFC", label))
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(escape, signs)))  # no ligatures


def _markdown_text(label: str) -> str:
    """Escape a label for Markdown. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*|\[\]$<>&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", label)


def _tabular(lines: list[list[str]]) -> str:
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _pipes(lines: list[list[str]]) -> str:
    head, *body = lines
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---", *["---:"] * (len(head) - 1)], *body))


_FORMATS = {
    "markdown": _Format(_markdown_text, _pipes, "—", "∞", "-", "±", "e%d", "**%s**"),
    "latex": _Format(
        _latex_text, _tabular, "---", r"$\infty$", "$-$", r"$\pm$", _LATEX_POWER, r"\textbf{\boldmath %s}"
    ),
}

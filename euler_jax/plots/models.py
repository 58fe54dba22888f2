"""Figures of a model: its tables, its optimal values and policy, and the shapes of the paper's bounds."""

import itertools
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import MDP, hardness, solve
from euler_jax.mdp.measures import TERMS
from euler_jax.mdp.model import describe_start, require_mdp
from euler_jax.mdp.names import MOVES, Grid, describe_pair
from euler_jax.mdp.solution import induction
from euler_jax.plots.canvas import Entry, add_legend, axes

_ACTION_COLOURS = ("#56B4E9", "#D55E00", "#009E73", "#F0E442", "#CC79A7", "#0072B2", "#E69F00", "#000000")
_WALL, _TIE = "0.35", "0.92"
_DASHES = ("dashed", "dotted", "dashdot", (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 3)), "solid")
_MOST_NAMED_TICKS, _LONGEST_TICK = 24, 20
_MOST_COLUMNS = 2000
_MOST_WRITTEN_ROWS, _MOST_WRITTEN_COLUMNS = 48, 22
_BESIDE = (1.03, 0, 0.04, 1)  # a colour bar as tall as the picture, whatever a map's shape


def values(mdp: MDP, ax: Axes | None = None, *, step: int | None = None) -> Axes:
    """Draw the optimal values V*: on its map for a gridworld, and otherwise by step and state.

    Args:
        mdp: The model.
        ax: Where to draw.
        step: The step that a gridworld's map shows, from 0. By default the first.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> ej.plots.values(ej.envs.river_swim()).get_xlabel()
        'step'
    """
    step, ax = _step("values", mdp, step), axes(ax)
    table = solve(mdp).values[:-1]
    if mdp.grid is None:
        image = _by_step_and_state(ax, mdp, table)
    else:
        image = _on_map(ax, mdp.grid, table[step], colormaps["viridis"])
    ax.figure.colorbar(image, cax=ax.inset_axes(_BESIDE), format=ScalarFormatter(useOffset=False))
    return _titled(ax, mdp, "optimal value, discounted to step 0," if mdp.discount < 1 else "optimal value", step)


def policy(mdp: MDP, ax: Axes | None = None, *, step: int | None = None) -> Axes:
    """Draw the optimal actions: all of them as arrows for a gridworld, and otherwise the lowest, by step and state.

    Where there is a choice and every available action is optimal, none is drawn.

    Args:
        mdp: The model.
        ax: Where to draw.
        step: The step that a gridworld's map shows, from 0. By default the first.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> ej.plots.policy(ej.envs.gridworld("S./.G", horizon=3)).get_xlabel()
        'column'
    """
    step, ax = _step("policy", mdp, step), axes(ax)
    optimal = ((at, _decisive_actions(gaps[0])) for at, _, gaps in induction(mdp.stack))
    if mdp.grid is not None:
        _arrows(ax, mdp, mdp.grid, next(best for at, best in optimal if at == step))
        return _titled(ax, mdp, "optimal actions", step)
    checks.memory("the figure", 16 * mdp.horizon * mdp.states, "use a shorter horizon or fewer states")
    table = np.array([np.where(best.any(axis=1), best.argmax(axis=1), np.nan) for _, best in optimal])[::-1]
    few = mdp.actions <= len(_ACTION_COLOURS)
    colours = ListedColormap(_ACTION_COLOURS[: mdp.actions]) if few else colormaps["turbo"].resampled(mdp.actions)
    image = _by_step_and_state(ax, mdp, table, cmap=colours.with_extremes(bad=_TIE), vmin=-0.5, vmax=mdp.actions - 0.5)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes(_BESIDE))
    name_ticks(bar.ax.yaxis, mdp.action_names)
    return _titled(ax, mdp, "optimal action (grey: any)" if np.isnan(table).any() else "optimal action", step)


def theory(
    mdp: MDP,
    ax: Axes | None = None,
    *,
    terms: str | Iterable[str] = ("variance", "return"),
    reachable: bool = False,
    episodes: ArrayLike | None = None,
    through: tuple[float, float] | None = None,
) -> Axes:
    """Draw terms of the regret bounds, in grey. They have no constants, so compare slopes, not heights.

    Args:
        mdp: The model whose hardness sets them.
        ax: Where to draw, such as over `regret`.
        terms: Keys of `Hardness.terms`. The gap-dependent ones, "inverse_gaps" and "gap_dependent", grow as ln K: draw
            them over `regret(result, log="x")` of runs with `planned_episodes="each"`.
        reachable: Measure the model over the states and steps that can be reached, not over all.
        episodes: Where to evaluate them. By default across the curves that `ax` already has.
        through: A point (episode, regret) that each is scaled to pass through.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> ax = ej.plots.theory(ej.envs.river_swim(), terms="variance", episodes=[10, 1000])
        >>> ax.get_legend().texts[0].get_text()
        'sqrt(Q* S A T), no constants'
    """
    require_mdp("theory", mdp)
    measured = hardness(mdp)
    measures = measured.reachable if checks.flag("reachable", reachable) else measured
    chosen = [checks.choice("term", name, TERMS) for name in ([terms] if isinstance(terms, str) else terms)]
    if "deterministic" in chosen and not measures.deterministic:
        raise InputError(f"{mdp.label} is not deterministic, so Proposition 1 does not apply; choose another term")
    counts = _span(ax) if episodes is None else np.atleast_1d(checks.floats("episodes", episodes))
    curves = measures.terms(counts)
    if through is not None:
        point = checks.floats("through", through)
        if point.shape != (2,) or not (point > 0).all():
            raise InputError(f"through is {through!r}; it must be two positive numbers (episode, regret)")
        heights = measures.terms(point[0])
        curves = {
            name: curves[name] * (point[1] / heights[name] if 0 < heights[name] < np.inf else 1) for name in chosen
        }

    ax, entries = axes(ax), []
    for name, dashes in zip(chosen, itertools.cycle(_DASHES)):
        source, formula = TERMS[name]
        note = "no constants" if through is None else "scaled"
        if np.isinf(curves[name]).any():
            note = "which is infinite"
        elif not curves[name].any():
            note = "which is 0"
        remarks = {
            "with H S A for S A": mdp.stage_dependent and "S A" in formula,
            "reachable": reachable,
            "recalled": "recalled" in source,
            note: True,
        }
        (line,) = ax.plot(counts, curves[name], color="0.35", linewidth=1.1, linestyle=dashes)
        entries.append(Entry(", ".join([formula, *filter(remarks.get, remarks)]), line))
    add_legend(ax, entries)
    ax.set_xlabel(ax.get_xlabel() or "episode")
    ax.set_ylabel(ax.get_ylabel() or "cumulative regret")
    return ax


def portrait(mdp: MDP, caption: str = "") -> Figure:
    """Draw a small stationary model in full, with a row for each pair: its transitions, its reward and its gaps.

    The entries are written out where they fit.
    """
    require_mdp("portrait", mdp)
    if mdp.stage_dependent:
        raise InputError(f"{mdp.label} has a table for each step, and a portrait holds one; use plots.policy")
    pairs, (moves, rewards) = mdp.states * mdp.actions, mdp.to_arrays()
    gaps = hardness(mdp).gaps.reshape(mdp.horizon, pairs).T
    widths = [max(2.2, 0.5 * min(columns, _MOST_WRITTEN_COLUMNS)) for columns in (mdp.states, mdp.horizon)]
    size = sum(widths) + 2.8, 1.7 + 0.33 * min(pairs, _MOST_WRITTEN_ROWS)
    figure = Figure(figsize=size, layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharey=True, width_ratios=[widths[0], 0.6, widths[1]])

    _cells(left, moves.reshape(pairs, -1), "Blues", (0, 1), lambda chance: f"{chance:.2f}" if chance >= 0.005 else "")
    _cells(middle, rewards.reshape(pairs, 1), "Greens", mdp.reward_range, "{:.2f}".format)
    largest = gaps.max(where=np.isfinite(gaps), initial=0) or 1
    oranges = ListedColormap(colormaps["Oranges"](np.linspace(0.15, 0.95, 256)))  # so that no loss looks white
    written = _cells(right, np.ma.masked_equal(gaps, 0), oranges, (0, largest), _gap)
    left.set(title="probability", xlabel="next state")
    middle.set(title="mean\nreward", xticks=[])
    right.set(title=f"gap V* - Q* ({'★' if written else 'white'}: optimal action)", xlabel="step")
    name_ticks(left.xaxis, mdp.state_names or list(map(str, range(mdp.states))))
    name_ticks(right.xaxis, list(map(str, range(mdp.horizon))))

    rows = range(0, pairs, math.ceil(pairs / _MOST_WRITTEN_ROWS))
    left.set_yticks(rows, [describe_pair(mdp.state_names, mdp.action_names, *divmod(row, mdp.actions)) for row in rows])
    for ax in (left, middle, right):
        ax.title.set_fontsize("medium")
        ax.tick_params(length=0)
        ax.hlines(np.arange(mdp.actions, pairs, mdp.actions) - 0.5, *ax.get_xlim(), color=_WALL, linewidth=0.8)
    for label in left.get_yticklabels():
        label.set_parse_math(False)
    lines = [textwrap.fill(line, int(11 * size[0])) for line in (caption or mdp.label, describe_start(mdp))]
    figure.suptitle("\n".join(lines), parse_math=False, fontsize="medium")
    return figure


def _gap(gap: float) -> str:
    """Format a gap. A star marks an optimal action, and a dash an unavailable one."""
    if gap == 0:
        return "★"
    if math.isinf(gap):
        return "-"
    if gap < 0.001:
        return "<.001"
    return f"{gap:.3f}" if gap < 0.1 else f"{gap:.2f}"


def _cells(ax: Axes, table: np.ndarray, colours: Any, limits: Sequence[float], word: Callable[[float], str]) -> bool:
    """Shade a table, and write its entries or add a colour bar. Return whether the entries are written."""
    rows, columns = table.shape
    shown, extent = table[:, :: math.ceil(columns / _MOST_COLUMNS)], (-0.5, columns - 0.5, rows - 0.5, -0.5)
    low, high = limits
    image = ax.imshow(shown, colours, vmin=low, vmax=high, aspect="auto", interpolation="nearest", extent=extent)
    if rows > _MOST_WRITTEN_ROWS or columns > _MOST_WRITTEN_COLUMNS:
        ax.figure.colorbar(image, ax=ax, location="bottom", aspect=4 if columns == 1 else 30, pad=0.02)
        return False
    for (row, column), entry in np.ndenumerate(np.asarray(table)):
        ink = "white" if (low + 0.6 * (high - low)) < entry < np.inf else "black"
        ax.text(column, row, word(entry), ha="center", va="center", fontsize="small", color=ink)
    return True


def _decisive_actions(gaps: np.ndarray) -> np.ndarray:
    """Mark the optimal actions of the states that have a suboptimal action, or only one available action."""
    offered, optimal = np.isfinite(gaps), gaps == 0
    forced = (offered.sum(axis=1) == 1) & (gaps.shape[1] > 1)
    return optimal & ((offered & ~optimal).any(axis=1) | forced)[:, None]


def _span(ax: Axes | None) -> np.ndarray:
    """Return episode counts across the curves that the axes already have."""
    if ax is None or not ax.has_data():
        raise InputError("there is no curve to draw over; pass the Axes from plots.regret, or pass episodes")
    first, last = np.maximum(ax.dataLim.intervalx, 1)
    return np.geomspace(first, last, 400)


def _step(caller: str, mdp: MDP, step: int | None) -> int:
    """Check the model, and the step at which its map is drawn."""
    require_mdp(caller, mdp)
    if step is not None and mdp.grid is None:
        raise InputError(f"step is {step!r}, but {mdp.label} has no map and is drawn at every step; leave it out")
    return checks.whole("step", step or 0, least=0, most=mdp.horizon - 1)


def _titled(ax: Axes, mdp: MDP, what: str, step: int) -> Axes:
    when = "" if mdp.grid is None else f" at step {step}"
    label = textwrap.fill(mdp.label, 50, max_lines=3)  # Matplotlib's own wrapping parses maths even when told not to
    ax.set_title(f"{label}\n{what}{when}".removesuffix(","), parse_math=False, fontsize="medium")
    return ax


def _by_step_and_state(ax: Axes, mdp: MDP, table: np.ndarray, **style: Any) -> AxesImage:
    """Draw a table of shape [step, state]. One that is far finer than the pixels is thinned first."""
    steps, states = (slice(None, None, math.ceil(size / _MOST_COLUMNS)) for size in table.shape)
    extent = (-0.5, mdp.horizon - 0.5, -0.5, mdp.states - 0.5)
    image = ax.imshow(
        table[steps, states].T, aspect="auto", origin="lower", interpolation="nearest", extent=extent, **style
    )
    ax.set(xlabel="step", ylabel="state")
    name_ticks(ax.xaxis, None)
    name_ticks(ax.yaxis, mdp.state_names)
    return image


def name_ticks(axis: Any, names: Sequence[str] | None) -> None:
    """Label an axis with the names, or with whole numbers if there are none or too many."""
    if names is None or len(names) > _MOST_NAMED_TICKS:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    else:
        short = [name if len(name) <= _LONGEST_TICK else f"{name[: _LONGEST_TICK - 1]}…" for name in names]
        axis.set_ticks(range(len(names)), short, parse_math=False)


def _on_map(ax: Axes, grid: Grid, by_state: np.ndarray, colours: Any) -> AxesImage:
    """Draw a number for each state on a gridworld's map."""
    picture = np.full(grid.shape, np.nan)
    picture[*grid.cells.T] = by_state[: len(grid.cells)]
    image = ax.imshow(picture, cmap=colours.with_extremes(bad=_WALL), interpolation="nearest")
    ax.set(xlabel="column", ylabel="row")
    name_ticks(ax.xaxis, None)
    name_ticks(ax.yaxis, None)
    return image


def _arrows(ax: Axes, mdp: MDP, grid: Grid, optimal: np.ndarray) -> None:
    """Draw an arrow for each optimal action on the map, and ring the start states."""
    _on_map(ax, grid, np.zeros(mdp.states), ListedColormap([_TIE]))
    state, action = np.nonzero(optimal[: len(grid.cells)])
    moves = 0.45 * np.array([MOVES[name] for name in mdp.action_names or ()])[action]
    size = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy", "width": 0.05}
    ax.quiver(*grid.cells[state].T[::-1], *moves.T[::-1], headwidth=4.5, headlength=4, headaxislength=3.6, **size)
    starts = grid.cells[mdp.start[: len(grid.cells)] > 0]
    ax.scatter(*starts.T[::-1], facecolors="none", edgecolors=_ACTION_COLOURS[1], linewidths=1.5)

"""Draw what is recorded on request: stopping times, mistakes, the regret by pair, and EULER's bonus."""

import itertools
import json
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from euler_jax import checks, stats
from euler_jax.checks import InputError
from euler_jax.mdp import MDP, solve
from euler_jax.mdp.model import require_mdp
from euler_jax.mdp.names import describe_pair
from euler_jax.plots.canvas import Entry, add_legend, axes, draw_curve, episode_label, frame, typeset, wrapped
from euler_jax.plots.curves import Curves, caption
from euler_jax.plots.models import name_ticks
from euler_jax.plots.styles import spare_styles
from euler_jax.stats.runs import count_text, final, leap_text, noted, notes, planned_text, require_distinct

BONUS_TERMS = {
    f"report_{term.replace(' ', '_')}_bonus": term
    for term in ("reward", "variance", "distance", "lower order", "correction")
}
_SIZES = {"step": "horizon", "state": "states", "action": "actions"}
_MOST_MARKERS = 12
_COLUMNS, _PANEL = 3, (6.4, 4.2)
Cell = tuple[xr.Dataset, MDP]  # one agent's runs on one instance


def stopping_time(result: xr.Dataset, ax: Axes | None = None, *, level: float = 0.95, pool: bool = False) -> Axes:
    """Draw the median stopping time against the accuracy, with the interval of `stats.stopping_time`.

    Runs that never stopped are censored. Where they are half or more, the median lies beyond the end of the runs, and
    a hollow triangle marks that end.

    Args:
        result: A result with `epsilons`, whose `certified_at` is drawn. Or one with `stop_at`, whose `stopped_at` is:
            for several accuracies, join those with `xr.concat(results, "stop_at")`.
        ax: Where to draw.
        level: The band's coverage.
        pool: Whether the instances are a sample, as for `regret`.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.Euler(), ej.envs.chain(), 10**5, 8, epsilons=[1, 0.1])  # doctest: +SKIP
        >>> ej.plots.stopping_time(result)  # doctest: +SKIP
    """
    _require(result, ["regret"], "its regret kept")
    by_rule = "stopped_at" in result and ("stop_at" in result.dims or "certified_at" not in result)
    name, along = ("stopped_at", "stop_at") if by_rule else ("certified_at", "epsilon")
    _require(result, [name], "epsilons=[0.5, 0.1], or with stop_at=0.1")
    if along in result.coords and result[along].dims not in ((), (along,)):
        raise InputError(f"{along} varies along {result[along].dims[0]}; join results with xr.concat(..., {along!r})")
    if not by_rule and "stop_at" in result.coords:  # a run that has stopped cannot go on to a finer accuracy
        result = result.assign(certified_at=result[name].where(result[along] >= result["stop_at"]))
    # Joined results may differ in length, and a run's regret is NaN after its own end.
    ends = result["episode"].where(result["regret"].notnull())
    ends = ends.max("episode") if "episode" in ends.dims else ends
    times = result[[name]].assign(end=ends.broadcast_like(result[name]))
    figure = Curves(times, [name, "end"], ax, pool, "confidence", level, along)
    figure.caption = figure.caption.replace("mean", "median")
    marked = 0
    for curve in figure.curves():
        if curve.runs[name].isnull().all():
            curve = curve._replace(label=noted(curve.label, "no certificate"))
        band = stats.stopping_time(curve.runs[name], level=level, over=figure.over)
        end = curve.runs["end"].min([dim for dim in curve.runs.dims if dim != along])
        censored = np.isinf(band["centre"])
        unbounded = (band["low"] == 0) & np.isinf(band["high"])
        if unbounded.all():
            figure.caption = figure.caption.replace(f"{100 * level:g}% confidence band", "too few for a band")
        band["high"] = band["high"].clip(max=end).where(~unbounded & ~censored)
        figure.draw(curve, band.where(~censored)).set_markevery(max(1, end.size // _MOST_MARKERS))
        if censored.any():  # each curve's triangles are larger than the last, so that none is hidden
            hollow = {"color": curve.style["color"], "markerfacecolor": "none", "markersize": 5 + 3 * min(marked, 4)}
            figure.ax.plot(end[along][censored], end[censored], "^", **hollow)
            marked += 1
    if marked:
        mark = Line2D([], [], color="0.3", marker="^", linestyle="none", markerfacecolor="none")
        figure.entries.append(Entry("later than the end of the runs", mark))
    _logarithmic(figure)
    quantity = "episodes before stopping" if by_rule else "episode of certification"
    return figure.finish(quantity, r"accuracy $\epsilon$")


def mistakes(
    result: xr.Dataset, ax: Axes | None = None, *, band: str = "confidence", level: float = 0.95, pool: bool = False
) -> Axes:
    """Draw the number of episodes that lost more than epsilon, against epsilon, by the latest checkpoint.

    Args:
        result: What `simulate` returned with `epsilons`, or a selection from it.
        ax: Where to draw.
        band: "confidence" or "quantile", as for `regret`.
        level: The band's coverage.
        pool: Whether the instances are a sample, as for `regret`.

    Returns:
        The Axes. Both axes are logarithmic, but if a count is 0 the vertical one is linear below 1.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.Euler(), ej.envs.chain(), 10**5, 8, epsilons=[1, 0.1])  # doctest: +SKIP
        >>> ej.plots.mistakes(result)  # doctest: +SKIP
    """
    _require(result, ["mistakes"], "epsilons=[0.5, 0.1]")
    latest = final(result)
    figure = Curves(latest, ["mistakes"], ax, pool, band, level, along="epsilon")
    for curve in figure.curves():
        line = figure.draw(curve, figure.band(curve, "mistakes"), floor=0)
        line.set_markevery(max(1, latest["epsilon"].size // _MOST_MARKERS))
    _logarithmic(figure)
    quantity = typeset(f"mistakes in {count_text(int(latest['episode']))} episodes")
    return figure.finish(quantity, r"$\epsilon$: a mistake is an episode that loses more")


def _logarithmic(figure: Curves) -> None:
    """Make both axes of counts against accuracy logarithmic, with room for a count of 0 if there is one."""
    ax = figure.ax
    ax.update_datalim([(x, 1) for x in figure.entries[0].handle.get_xdata()], updatey=False)  # in case none is drawn
    ax.set_xscale("log")
    heights = np.concatenate([line.get_ydata() for line in ax.lines])
    if (heights > 0).any() and not (heights == 0).any():
        ax.set_yscale("log")
    else:
        ax.set_yscale("symlog", linthresh=1, linscale=0.5)
        ax.set_ylim(0, max(1, 1.5 * ax.dataLim.y1))


def regret_by_pair(result: xr.Dataset, ax: Axes | None = None, *, mdp: MDP | None = None, most: int = 12) -> Axes:
    """Draw where one agent's regret on one instance came from: the mean over seeds, by the latest checkpoint.

    There is a column for each step, and a row for each pair that lost anything, with its share of the whole.

    Args:
        result: What `simulate` returned with `record="regret_by_pair"`, or a selection of one agent and instance.
        ax: Where to draw.
        mdp: The instance, for the names of its states and actions.
        most: How many of the costliest pairs get a row. The others share one.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> mdp = ej.envs.river_swim()
        >>> result = ej.simulate(ej.agents.Euler(), mdp, 1000, 8, record="regret_by_pair")  # doctest: +SKIP
        >>> ej.plots.regret_by_pair(result, mdp=mdp)  # doctest: +SKIP
    """
    _require(result, ["regret_by_pair"], 'record="regret_by_pair"')
    most = checks.whole("most", most)
    runs = final(_one_agent_and_instance(result, mdp))
    mean = runs["regret_by_pair"].mean("seed", skipna=False).stack(pair=["state", "action"]).transpose("pair", "step")
    table, totals = mean.values, mean.values.sum(axis=1)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    shown, rest = order[:most], order[most:]
    rows = [(_pair(mdp, *mean["pair"].values[pair]), table[pair]) for pair in shown]
    if len(rest):
        rows.append((f"{len(rest):,} other pairs" if len(rest) > 1 else "1 other pair", table[rest].sum(axis=0)))
    labels = [f"{name}: {_share(row.sum() / totals.sum())}" for name, row in rows] or ["no pair lost anything"]
    picture = np.ma.masked_equal([row for _, row in rows] or table[:1], 0)

    ax = axes(ax)
    image = ax.imshow(
        picture, "viridis_r", vmin=0, vmax=picture.data.max() or 1, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label=typeset(f"regret in {count_text(int(runs['episode']))} episodes"))
    ax.set_yticks(range(len(labels)), labels, parse_math=False, fontsize="small")
    steps = runs["step"].values
    name_ticks(ax.xaxis, None if (steps == np.arange(len(steps))).all() else list(map(str, steps)))
    ax.set_xlabel("step")
    about = f"mean of {runs.sizes['seed']:,} seeds" if runs.sizes["seed"] > 1 else "one run"
    about = ", ".join(filter(None, [about, leap_text(runs)]))
    ax.set_title(f"{_heading(runs)}\n{about}", parse_math=False, fontsize="medium")
    return ax


def bonus_terms(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    mdp: MDP | None = None,
    step: int | None = None,
    state: int | str | None = None,
    action: int | str | None = None,
    level: float = 0.95,
) -> Axes:
    """Draw the five terms of EULER's bonus at one step and pair, as medians with the spread of the runs.

    A curve starts where its median is finite, since the bonus is infinite until a pair's second visit.

    Args:
        result: What `simulate` returned with `record="reports"`, or a selection of one agent and instance.
        ax: Where to draw.
        mdp: The instance. It gives names, and a state and an action by default.
        step: From 0. By default the first.
        state: A number, or with `mdp` a name. By default the likeliest start of `mdp`.
        action: The same. By default the lowest optimal action there.
        level: The share of the runs that is shaded.

    Returns:
        The Axes.

    Example:
        >>> import euler_jax as ej
        >>> mdp = ej.envs.river_swim()
        >>> result = ej.simulate(ej.agents.Euler(), mdp, 1000, 8, record="reports")  # doctest: +SKIP
        >>> ej.plots.bonus_terms(result, mdp=mdp, step=0, state=0, action=1)  # doctest: +SKIP
    """
    _require(result, list(BONUS_TERMS), 'an Euler agent and record="reports"')
    if "episode" not in result.dims:
        raise InputError("this figure needs the result's episode dimension; select checkpoints with a list")
    runs = _one_agent_and_instance(result, mdp)
    step = _place(runs, "step", step, None, int(runs["step"][0]))
    state = _place(runs, "state", state, mdp and mdp.state_names, mdp and int(mdp.start.argmax()))
    action = _place(runs, "action", action, mdp and mdp.action_names, mdp and int(solve(mdp).policy[step, state]))
    terms = runs[list(BONUS_TERMS)].sel(step=step, state=state, action=action).sortby("episode")
    if terms["report_variance_bonus"].isnull().all():
        raise InputError(f"{runs['agent'].item()} does not report the terms of EULER's bonus; select an Euler agent")
    bands = {name: stats.quantile_band(terms[name], level=level) for name in BONUS_TERMS}

    ax, entries = axes(ax), []
    title = caption(runs, "quantile", level).replace(", ", "\n")  # narrow, to clear the curves
    for (name, term), style in zip(BONUS_TERMS.items(), spare_styles(len(BONUS_TERMS)), strict=True):
        band = bands[name].where(np.isfinite(bands[name]))
        positive = bool((band["centre"] > 0).any())
        note = "" if positive else ", which is 0" if band["centre"].notnull().any() else ", which is infinite"
        entries.append(Entry(term + note, draw_curve(ax, band.where(band["centre"] > 0), style), title))
    any_positive = any(np.isfinite(entry.handle.get_ydata()).any() for entry in entries)
    ax.update_datalim([(episode, 1) for episode in runs["episode"].values], updatey=False)
    ax.set(xscale="log", yscale="log" if any_positive else "linear", ylabel="bonus, for rewards in [0, 1]")
    frame(ax)
    ax.set_xlabel(episode_label(planned_text(runs)))
    ax.set_title(f"{_heading(runs)}\n{wrapped(_pair(mdp, step, state, action))}", parse_math=False, fontsize="medium")
    add_legend(ax, entries)
    return ax


def _require(result: xr.Dataset, needed: Sequence[str], cure: str) -> None:
    """Refuse a result that lacks a variable, and say how to record it."""
    if not isinstance(result, xr.Dataset):
        raise InputError(f"result is a {type(result).__name__}; a figure needs the Dataset from simulate")
    if lacking := [name for name in needed if name not in result]:
        raise InputError(f"the result has no {lacking[0]}, which this figure draws; simulate with {cure}")


def _one_agent_and_instance(result: xr.Dataset, mdp: MDP | None) -> xr.Dataset:
    """Select the runs of one agent on one instance, all finished, without the padding for larger instances."""
    for dim in ("agent", "instance"):
        if result[dim].size != 1:
            example = f", as in result.sel({dim}={str(result[dim].values[0])!r})" if result[dim].size else ""
            raise InputError(
                f"the result has {result[dim].size:,} {dim}s, and this figure shows one; select it{example}"
            )
    require_distinct(result, "seed", "episode")
    runs = result.isel(agent=0, instance=0, missing_dims="ignore")
    runs = runs.expand_dims([dim for dim in ("seed", *_SIZES) if dim not in runs.dims])
    if "finished" in runs.coords and not runs["finished"].all():
        missing = f"{int((~runs['finished']).sum()):,} of {runs['finished'].size:,} runs"
        raise InputError(f"{missing} of {runs['agent'].item()} are missing; select the finished seeds")
    if mdp is not None:
        require_mdp("this figure", mdp)
        label = runs["instance"].item()
        recipe = json.loads(runs.attrs.get("settings", "{}")).get("instances", {}).get(label, {})
        same_size = all(getattr(mdp, size) == runs[size] for size in _SIZES.values())
        if not same_size or recipe.get("fingerprint", mdp.fingerprint) != mdp.fingerprint:
            raise InputError(f"mdp is {mdp.label}, which is not the model of the instance {label}; pass that one")
    return runs.isel({dim: runs[dim].values < runs[size].item() for dim, size in _SIZES.items()})


def _place(runs: xr.Dataset, dim: str, given: int | str | None, names: Sequence[str] | None, usual: int | None) -> int:
    """Choose the step, state or action to draw: the one given, the only one left by a selection, or the usual one."""
    held = runs[dim].values.tolist()
    if isinstance(given, str):
        if not names:
            raise InputError(f"{dim} is {given!r}, but no {dim} has a name; pass its number, or an mdp that has names")
        given = names.index(checks.choice(dim, given, names))
    chosen = checks.whole(dim, given, least=0) if given is not None else held[0] if len(held) == 1 else usual
    if chosen is None:
        raise InputError(f"the result has {len(held):,} {dim}s, and this figure shows one; pass {dim}=, or mdp=")
    if chosen not in held:
        raise InputError(f"{dim} is {chosen}, which the result lacks; pass one of its own, such as {dim}={held[-1]}")
    return chosen


def _pair(mdp: MDP | None, *place: int) -> str:
    return describe_pair(mdp and mdp.state_names, mdp and mdp.action_names, *map(int, place))


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _heading(runs: xr.Dataset) -> str:
    return wrapped(f"{noted(runs['agent'].item(), notes(runs, runs))} on {runs['instance'].item()}")


def recorded_figure_names(record: Collection[str], epsilons: bool, pool: bool = False) -> list[str]:
    """List the names of the figures that `recorded_figures` may draw. They are known before the run."""
    asked = {
        "mistakes": epsilons,
        "stopping_time": epsilons,
        "regret_by_pair": not pool and ("regret_by_pair" in record or "all" in record),
        "bonus_terms": not pool and ("reports" in record or "all" in record),
    }
    return [name for name in asked if asked[name]]


def recorded_figures(result: xr.Dataset, mdps: Sequence[MDP], pool: bool = False) -> dict[str, Figure]:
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

"""Figures of what is recorded on request: mistakes, the regret by pair, and the terms of EULER's bonus."""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from euler_jax import checks, stats
from euler_jax.checks import InputError
from euler_jax.mdp import MDP, solve
from euler_jax.mdp.model import require_mdp
from euler_jax.mdp.names import word_pair
from euler_jax.plots.canvas import add_legend, axes, count_text, draw_curve, frame, wrapped
from euler_jax.plots.curves import Curves, caption
from euler_jax.plots.models import name_ticks
from euler_jax.plots.styles import spare_styles
from euler_jax.plots.ticks import keep_apart

BONUS_TERMS = {
    f"report_{term.replace(' ', '_')}_bonus": term
    for term in ("reward", "variance", "distance", "lower order", "correction")
}
_SIZES = {"step": "horizon", "state": "states", "action": "actions"}
_HUGE = 1e300  # stands for infinity in a quantile, where inf - inf would be NaN


def mistakes(
    result: xr.Dataset, ax: Axes | None = None, *, band: str = "confidence", level: float = 0.95, pool: bool = False
) -> Axes:
    """The episodes that lost more than epsilon, against epsilon, by the last checkpoint. Options are as in `regret`.

    Both axes are logarithmic, but where a count is 0 its axis is linear below 1.
    """
    _require(result, ["mistakes"], "epsilons=[0.5, 0.1]")
    final = result.isel(episode=-1, missing_dims="ignore")
    final = final.sortby("epsilon") if "epsilon" in final.dims else final.expand_dims("epsilon")
    figure = Curves(final, ["mistakes"], ax, band, level, pool, along="epsilon")
    for curve in figure.curves():
        figure.draw(curve, "mistakes", floor=0)
    for line in figure.legend.values():
        line.set_markevery(max(1, final.sizes["epsilon"] // 12))  # on the points measured
    figure.ax.update_datalim([(epsilon, 1) for epsilon in final["epsilon"].values], updatey=False)  # if none is drawn
    figure.ax.set_xscale("log")
    if all((line.get_ydata() > 0).all() for line in figure.legend.values()):
        figure.ax.set_yscale("log")
    else:
        figure.ax.set_yscale("symlog", linthresh=1, linscale=0.5)
        figure.ax.set_ylim(0, max(1, 1.5 * figure.ax.dataLim.y1))
    ax = figure.finish(f"mistakes in {count_text(int(final['episode']))} episodes")
    ax.set_xlabel(r"$\epsilon$: a mistake is an episode that loses more")
    return ax


def regret_by_pair(result: xr.Dataset, ax: Axes | None = None, *, mdp: MDP | None = None, most: int = 12) -> Axes:
    """Where one agent's regret on one instance came from: the mean over seeds, by the last checkpoint.

    There is a column for each step, and a row for each pair that lost anything, with its share of the whole.

    Args:
        result: What `simulate` returned with `record="regret_by_pair"`, or a selection of one agent and instance.
        ax: Where to draw.
        mdp: The instance, for the names of its states and actions.
        most: How many of the costliest pairs get a row. The others share one.
    """
    _require(result, ["regret_by_pair"], 'record="regret_by_pair"')
    runs, most = _one_cell(result, mdp).isel(episode=-1, missing_dims="ignore"), checks.whole("most", most)
    mean = runs["regret_by_pair"].mean("seed", skipna=False).stack(pair=["state", "action"]).transpose("pair", "step")
    table, totals = mean.values, mean.values.sum(axis=1)
    order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    shown, rest = order[:most], order[most:]
    rows = [(_pair(mdp, *mean["pair"].values[pair]), table[pair]) for pair in shown]
    if len(rest):
        rows.append((f"{len(rest):,} other pair{'s' * (len(rest) > 1)}", table[rest].sum(axis=0)))
    labels = [f"{name}: {_share(row.sum() / totals.sum())}" for name, row in rows] or ["no pair lost anything"]
    picture = np.ma.masked_equal([row for _, row in rows] or table[:1], 0)

    ax = axes(ax)
    image = ax.imshow(
        picture, "viridis_r", vmin=0, vmax=picture.data.max() or 1, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label=f"regret in {count_text(int(runs['episode']))} episodes")
    ax.set_yticks(range(len(labels)), labels, parse_math=False, fontsize="small")
    steps = runs["step"].values
    name_ticks(ax.xaxis, None if (steps == np.arange(len(steps))).all() else list(map(str, steps)))
    keep_apart(ax)
    ax.set_xlabel("step")
    about = f"mean of {runs.sizes['seed']:,} seeds" if runs.sizes["seed"] > 1 else "one run"
    about += f", leaping at {runs.attrs['leap']:g}" if "leap" in runs.attrs else ""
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
    """The five terms of EULER's bonus at one step and pair, against the episode: medians, and the spread of the runs.

    A curve starts where its median is finite, since the bonus is infinite until a pair's second visit.

    Args:
        result: What `simulate` returned with `record="reports"`, or a selection of one agent and instance.
        ax: Where to draw.
        mdp: The instance. It gives names, and a state and an action by default.
        step: From 0. By default the first.
        state: A number, or with `mdp` a name. By default the likeliest start of `mdp`.
        action: The same. By default the lowest optimal action there.
        level: The share of the runs that is shaded.
    """
    _require(result, list(BONUS_TERMS), 'an Euler agent and record="reports"')
    if "episode" not in result.dims:
        raise InputError("this figure needs the result's episode dimension; select checkpoints with a list")
    runs = _one_cell(result, mdp)
    step = _place(runs, "step", step, None, int(runs["step"][0]))
    state = _place(runs, "state", state, mdp and mdp.state_names, mdp and int(mdp.start.argmax()))
    action = _place(runs, "action", action, mdp and mdp.action_names, mdp and int(solve(mdp).policy[step, state]))
    terms = runs[list(BONUS_TERMS)].sel(step=step, state=state, action=action)
    if terms["report_variance_bonus"].isnull().all():
        raise InputError(f"{runs['agent'].item()} does not report the terms of EULER's bonus; select an Euler agent")
    bands = {name: stats.quantile_band(terms[name].clip(max=_HUGE), level=level) for name in BONUS_TERMS}

    ax, legend, any_positive = axes(ax), {}, False
    for (name, term), style in zip(BONUS_TERMS.items(), spare_styles(len(BONUS_TERMS)), strict=True):
        band = bands[name].where(bands[name] < _HUGE**0.5)
        positive = bool((band["centre"] > 0).any())
        note = "" if positive else ", which is 0" if band["centre"].notnull().any() else ", which is infinite"
        legend[term + note] = draw_curve(ax, band.where(band["centre"] > 0), style)
        any_positive |= positive
    ax.update_datalim([(episode, 1) for episode in runs["episode"].values], updatey=False)
    ax.set(xscale="log", yscale="log" if any_positive else "linear", ylabel="bonus, for rewards in [0, 1]")
    frame(ax, runs.attrs.get("planned_episodes"))
    ax.set_title(f"{_heading(runs)}\n{wrapped(_pair(mdp, step, state, action))}", parse_math=False, fontsize="medium")
    add_legend(ax, legend, caption(runs, "quantile", level).replace(", ", "\n"))  # narrow, to clear the curves
    return ax


def _require(result: xr.Dataset, needed: Sequence[str], cure: str) -> None:
    if not isinstance(result, xr.Dataset):
        raise InputError(f"result is a {type(result).__name__}; a figure needs the Dataset from simulate")
    if lacking := [name for name in needed if name not in result]:
        raise InputError(f"the result has no {lacking[0]}, which this figure draws; simulate with {cure}")


def _one_cell(result: xr.Dataset, mdp: MDP | None) -> xr.Dataset:
    """The runs of one agent on one instance, all finished, without the padding that larger instances give them."""
    for dim in ("agent", "instance"):
        if result[dim].size != 1:
            example = f", as in result.sel({dim}={str(result[dim].values[0])!r})" if result[dim].size else ""
            raise InputError(
                f"the result has {result[dim].size:,} {dim}s, and this figure shows one; select it{example}"
            )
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
    """The step, state or action to draw: the one given, the only one left by a selection, or the usual one."""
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
    return word_pair(mdp and mdp.state_names, mdp and mdp.action_names, *map(int, place))


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def _heading(runs: xr.Dataset) -> str:
    caveat = runs["caveat"].item() if "caveat" in runs.coords else ""
    return wrapped(f"{runs['agent'].item()}{f' [{caveat}]' * bool(caveat)} on {runs['instance'].item()}")

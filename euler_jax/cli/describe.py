"""`euler-jax describe`."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

from euler_jax import checks, plots
from euler_jax.checks import InputError
from euler_jax.cli import arguments, output
from euler_jax.mdp import MDP, Hardness, hardness, solve
from euler_jax.mdp.measures import TERMS, learnt_by_step
from euler_jax.mdp.model import traits
from euler_jax.mdp.names import word_states

_FIGURE = "model.png"
_MOST_MODELS = 8
_MEASURES = {
    "q_star": "Q*, the largest one-step variance (eq. 1)",
    "reward_variance": "largest reward variance",
    "max_return": "G, the largest return (Definition 1)",
    "successor_range": "Phi, the successor range (eq. 15)",
    "value_range": "range of V*",
    "min_gap": "smallest positive gap",
    "max_gap": "largest gap",
}


def describe(
    name: Annotated[
        str | None, typer.Argument(metavar="[ENV]", help=arguments.ENV_HELP, show_default="river_swim")
    ] = None,
    env: Annotated[str | None, typer.Option(metavar="NAME", help="The same as ENV.")] = None,
    env_option: arguments.EnvOptions = None,
    episodes: Annotated[str, typer.Option(metavar="N", help="The K at which to work out the bounds' terms.")] = "1e6",
    figure: Annotated[bool, typer.Option(help="Draw the optimal values and policy.")] = True,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="a new folder in results/")
    ] = None,
    overwrite: output.Overwrite = False,
) -> None:
    """Print an environment's optimal value and hardness, and draw its values and policy in model.png."""
    if name is not None and env is not None:
        raise InputError(f"both {name} and --env {env} were given; name one environment")
    if not figure and (out or overwrite):
        raise InputError("--no-figure leaves nothing to write; drop it, or drop --out and --overwrite")
    count = checks.whole("--episodes", arguments.value(episodes))
    mdps = arguments.build_envs(name or env or "river_swim", env_option)
    if figure and len(mdps) > _MOST_MODELS:
        raise InputError(f"that is {len(mdps)} models, and a figure holds {_MOST_MODELS}; add --no-figure")
    folder = output.folder(out, "describe", [_FIGURE], overwrite) if figure else None

    console = Console(markup=False, highlight=False, emoji=False)
    for mdp in mdps:
        console.print(Text(mdp.label, "bold"), *_facts(mdp), "", sep="\n", soft_wrap=True)
        measured = hardness(mdp)
        console.print(_measures(measured), "", _terms(measured, count))
        by_step = " Agents learn each step apart, so S A stands for H S A." * learnt_by_step(mdp)
        console.print(f"These terms leave out constants and logarithms; T = K H.{by_step}\n")
    if folder is not None:
        output.save_figure(_figure(mdps), folder / _FIGURE, overwrite)
        console.print(f"Wrote {folder / _FIGURE}", soft_wrap=True)


def _facts(mdp: MDP) -> list[str]:
    low, high = mdp.reward_range
    noises = {"bernoulli": ", with Bernoulli noise", "gaussian": f", plus Gaussian noise of sd {mdp.reward_sd}"}
    return [
        f"S = {mdp.states:,}, A = {mdp.actions:,}, H = {mdp.horizon:,}, and {len(mdp.outcomes.reward):,} outcomes",
        *(f"- {trait}" for trait in traits(mdp)),
        f"Rewards are from {low:g} to {high:g}{noises.get(mdp.reward_noise, '')}.",
        f"Episodes start in {word_states(mdp.state_names, np.flatnonzero(mdp.start)).removesuffix('.')}.",
        f"V* = {solve(mdp).start_value:.10g}",
    ]


def _table(*headings: str) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for heading in ("all (s, t)", "reachable"):
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _measures(measured: Hardness) -> Table:
    table = _table("hardness")
    for key, meaning in _MEASURES.items():
        table.add_row(meaning, *(_number(getattr(each, key), 6) for each in (measured, measured.reachable)))
    return table


def _terms(measured: Hardness, episodes: int) -> Table:
    table, columns = (
        _table(f"at K = {episodes:,}", ""),
        [each.terms(episodes) for each in (measured, measured.reachable)],
    )
    for key in columns[1]:
        table.add_row(*TERMS[key], *(_number(float(column.get(key, math.inf)), 3) for column in columns))
    return table


def _number(value: float, digits: int) -> str:
    return "-" if math.isinf(value) else f"{value:.{digits}g}"


def _figure(mdps: list[MDP]) -> Figure:
    figure = Figure(figsize=(11, 4.2 * len(mdps)), layout="compressed")
    for mdp, (left, right) in zip(mdps, figure.subplots(len(mdps), 2, squeeze=False), strict=True):
        plots.values(mdp, left)
        plots.policy(mdp, right)
    return figure

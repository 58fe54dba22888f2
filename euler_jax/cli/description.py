"""The tables and the figure of `euler-jax describe`."""

import math

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

from euler_jax import plots
from euler_jax.mdp import MDP, Hardness, hardness, solve
from euler_jax.mdp.measures import TERMS
from euler_jax.mdp.model import traits
from euler_jax.mdp.names import word_states

_MEASURES = {
    "q_star": "Q*, the largest one-step variance (eq. 1)",
    "reward_variance": "largest reward variance",
    "max_return": "G, the largest return (Definition 1)",
    "successor_range": "Phi, the successor range (eq. 15)",
    "value_range": "range of V*",
    "min_gap": "smallest positive gap",
    "max_gap": "largest gap",
}


def show(mdp: MDP, episodes: int, console: Console) -> None:
    console.print(Text(mdp.label, "bold"), *_facts(mdp), "", sep="\n", soft_wrap=True)
    measured = hardness(mdp)
    console.print(_measures(measured), "", _terms(measured, episodes))
    by_step = " Agents learn each step apart, so S A stands for H S A." * mdp.stage_dependent
    console.print(f"These terms leave out constants and logarithms; T = K H.{by_step}\n")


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


def drawn(mdps: list[MDP]) -> Figure:
    figure = Figure(figsize=(11, 4.2 * len(mdps)), layout="compressed")
    for mdp, (left, right) in zip(mdps, figure.subplots(len(mdps), 2, squeeze=False), strict=True):
        plots.values(mdp, left)
        plots.policy(mdp, right)
    return figure

"""Print and draw the output of `euler-jax describe` and `euler-jax list`."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

from euler_jax import plots
from euler_jax.agents.catalogue import AGENTS
from euler_jax.cli import output
from euler_jax.envs.catalogue import FAMILIES
from euler_jax.mdp import MDP, Hardness, hardness, solve
from euler_jax.mdp.measures import TERMS
from euler_jax.mdp.model import describe_start, traits

_MEASURES = {
    "q_star": "Q*, the largest one-step variance (eq. 1)",
    "reward_variance": "largest reward variance",
    "max_return": "G, the largest return (Definition 1)",
    "successor_range": "Phi, the successor range (eq. 15)",
    "value_range": "range of V*",
    "min_gap": "smallest positive gap",
    "max_gap": "largest gap",
}


def show_model(mdp: MDP, episodes: int) -> None:
    """Print a model's summary, its hardness, and the leading terms of the regret bounds after that many episodes."""
    console = output.console()
    value = f"V* = {solve(mdp).start_value:.10g}"
    console.print(Text(mdp.label, "bold"), *model_summary(mdp), value, "", sep="\n", soft_wrap=True)
    measured = hardness(mdp)
    console.print(_measures(measured), "", _terms(measured, episodes))
    console.print("These terms leave out constants, and all but the last two leave out logarithms; T = K H.")
    if mdp.stage_dependent:
        console.print("Agents learn each step apart, so S A stands for H S A.")
    console.print()


def model_summary(mdp: MDP) -> list[str]:
    """Return the lines from which a user can tell whether a model was read as they meant it."""
    low, high = mdp.reward_range
    noises = {"bernoulli": ", with Bernoulli noise", "gaussian": f", plus Gaussian noise of sd {mdp.reward_sd}"}
    return [
        f"S = {mdp.states:,}, A = {mdp.actions:,}, H = {mdp.horizon:,}, and {len(mdp.outcomes.reward):,} outcomes",
        *(f"- {trait}" for trait in traits(mdp)),
        f"Rewards are from {low:g} to {high:g}{noises.get(mdp.reward_noise, '')}.",
        describe_start(mdp),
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
    table = _table(f"at K = {episodes:,}", "")
    columns = [each.terms(episodes) for each in (measured, measured.reachable)]
    for key in columns[1]:
        table.add_row(*TERMS[key], *(_number(float(column.get(key, math.inf)), 3) for column in columns))
    return table


def _number(value: float, digits: int) -> str:
    return "-" if math.isinf(value) else f"{value:.{digits}g}"


def draw_models(mdps: Sequence[MDP]) -> Figure:
    """Draw each model's optimal values and policy side by side."""
    figure = Figure(figsize=(11, 4.2 * len(mdps)), layout="compressed")
    for mdp, (left, right) in zip(mdps, figure.subplots(len(mdps), 2, squeeze=False), strict=True):
        plots.values(mdp, left)
        plots.policy(mdp, right)
    return figure


def show_choices() -> None:
    """Print every agent and environment, with its options and their defaults."""
    console = Console(markup=False, highlight=False)
    console.print(_choices("Agents: --agent NAME -a KEY=VALUE", AGENTS))
    console.print("A bonus_scale below 1 gives up an agent's guarantee.\n")
    console.print(_choices("Environments: --env NAME -e KEY=VALUE", dict(sorted(FAMILIES.items()))))
    console.print("--env also takes a .csv or .npz file, or a Gymnasium id such as FrozenLake-v1.")


def _choices(title: str, builders: Mapping[str, Callable[..., Any]]) -> Table:
    table = Table("name", "what it is", "options", title=title, title_justify="left", show_lines=True)
    table.columns[0].no_wrap = True
    table.columns[2].overflow = "fold"
    for name, build in builders.items():
        options = (f"{key}={parameter.default}" for key, parameter in inspect.signature(build).parameters.items())
        table.add_row(name, (inspect.getdoc(build) or "").partition("\n")[0], "\n".join(options))
    return table

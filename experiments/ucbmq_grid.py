"""The four agents of Menard et al. (2021) on their grid.

In their code an action in the goal pays 1, leads back to the goal and ends the episode, and the agent is not told: it
backs up the goal's next value as usual. Regret is the sum of 1 less the return, so it counts the episodes never paid.

`simulate` cannot stop an episode behind an agent's back, but it can play on in a goal that keeps paying. That only adds
visits to the goal, which change nothing for an agent whose values are at most the steps left: the goal is always worth
just that. UCBVI's values go up to H, and those visits would wear down its bonus, so it plays in a `Learner`, which
takes minutes for each seed where the others take seconds.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import joblib
import numpy as np
import typer
import xarray as xr
from numpy.typing import ArrayLike

import euler_jax as ej

AGENTS = {
    "UCBVI": ej.agents.UCBVI(bonus="simplified", stage_dependent=True, cap="horizon"),
    "Greedy-UCBVI": ej.agents.GreedyUCBVI(),
    "UCBMQ": ej.agents.UCBMQ(bonus="simplified"),
    "OptQL": ej.agents.QLearning(bonus="simplified"),
}
_AT_GOAL = ("untold", "end", "stay", "continue")
_TABLE_AT = 10_000  # and at the end


def played(learner: ej.Learner, grid: ej.MDP, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each episode's states, actions and rewards, as the authors' code plays it. The goal is the last state."""
    cumulative, goal = grid.to_arrays()[0].cumsum(axis=-1)[..., :-1], grid.states - 1
    generator = np.random.default_rng(seed)
    while True:
        states, actions = [0], []
        for rule, draw in zip(learner.plan().policy, generator.random(grid.horizon), strict=True):
            actions.append(rule[here := states[-1]])
            states.append(cumulative[here, actions[-1]].searchsorted(draw, side="right"))
            if here == goal:
                break
        episode = np.array(states), np.array(actions), np.where(np.array(states[:-1]) == goal, 1.0, 0.0)
        learner.observe(*episode, terminated=False)
        yield episode


def unpaid_in_learner(agent: ej.agents.Agent, grid: ej.MDP, seed: int, checkpoints: np.ndarray) -> np.ndarray:
    """Count the episodes that were never paid, up to each checkpoint, by playing in a `Learner`."""
    episodes = played(ej.Learner(agent, grid.states, grid.actions, grid.horizon, checkpoints[-1]), grid, seed)
    return np.cumsum([1 - next(episodes)[2].sum() for _ in range(checkpoints[-1])])[checkpoints - 1]


def unpaid_in_simulate(agent: ej.agents.Agent, grid: ej.MDP, seeds: int, checkpoints: np.ndarray) -> np.ndarray:
    """Count the episodes that were never paid, [seed, checkpoint], with `simulate`.

    The last move, which no agent values, is sent to the start, so that each arrival at the goal is paid.
    """
    transitions, rewards = (np.stack([table] * grid.horizon) for table in grid.to_arrays())
    transitions[-1] = np.eye(grid.states)[0]
    mdp = ej.MDP.from_arrays(transitions, rewards, layout="HSAS", start=0)
    moves = ej.simulate(agent, mdp, checkpoints[-1], seeds, checkpoints=checkpoints, record="transitions")[
        "transitions"
    ]
    summed = [dim for dim in ("step", "state", "action") if dim in moves.dims]  # some agents count by step
    return checkpoints - moves.isel(agent=0, instance=0, state=slice(-1), next_state=-1).sum(summed).values


def untold(grid: ej.MDP, seeds: int, learner_seeds: int, checkpoints: np.ndarray) -> xr.Dataset:
    """Return the authors' regret, on a grid whose goal is absorbing. It is NaN for a seed that was not played."""

    def regret(agent: ej.agents.Agent) -> ArrayLike:
        if agent.options.get("cap") != "horizon":
            return unpaid_in_simulate(agent, grid, seeds, checkpoints)
        runs = (joblib.delayed(unpaid_in_learner)(agent, grid, seed, checkpoints) for seed in range(learner_seeds))
        unplayed = np.full((seeds - learner_seeds, len(checkpoints)), np.nan)
        return np.vstack([np.array(joblib.Parallel(n_jobs=-1)(runs)), unplayed])

    curves = np.array([regret(agent) for agent in AGENTS.values()], float)
    labels = {"agent": list(AGENTS), "episode": checkpoints, "instance": "open_grid, ending at the goal"}
    return xr.Dataset({"regret": (("agent", "seed", "episode"), curves)}, labels)


def main(
    rows: int = 10,
    columns: int = 5,
    horizon: int = 100,
    episodes: Annotated[int, typer.Option(min=1)] = 50_000,
    seeds: Annotated[int, typer.Option(min=1)] = 8,
    learner_seeds: Annotated[int | None, typer.Option(min=1, help="Fewer seeds for UCBVI in a Learner.")] = None,
    at_goal: Annotated[str, typer.Option(help="untold, as in their code; or end, stay or continue.")] = "untold",
    figure: Path | None = None,
) -> None:
    """Print each agent's regret, and draw the curves if given a file."""
    if at_goal not in _AT_GOAL:
        raise typer.BadParameter(f"choose from {', '.join(_AT_GOAL)}", param_hint="--at-goal")
    shown = sorted({min(_TABLE_AT, episodes), episodes})
    checkpoints = np.union1d(np.linspace(1, episodes, 50, dtype=int), shown)
    if at_goal == "untold":
        fewer = min(seeds, learner_seeds or seeds)
        result = untold(ej.envs.open_grid(rows, columns, horizon, at_goal="stay"), seeds, fewer, checkpoints)
    else:
        grid = ej.envs.open_grid(rows, columns, horizon, at_goal=at_goal)
        result = ej.simulate(AGENTS, grid, episodes, seeds, checkpoints=checkpoints).isel(instance=0)
    print("| agent | seeds |", *(f"mean regret at {stop:,} | 95% interval |" for stop in shown))
    print("|", *["--- |"] * (2 + 2 * len(shown)))
    for label in AGENTS:
        runs = result["regret"].sel(agent=label, episode=shown).dropna("seed")
        cells = [
            f"{mean:,.0f} | " + ("|" if np.isnan(low) else f"{low:,.0f} to {high:,.0f} |")
            for mean, low, high in ej.stats.confidence_band(runs).to_dataarray().values.T
        ]
        print(f"| {label} | {runs.sizes['seed']} |", *cells)
    if figure is not None:
        ej.plots.regret(result.dropna("seed", subset=["regret"])).figure.savefig(figure)  # type: ignore[union-attr]


if __name__ == "__main__":
    typer.run(main)

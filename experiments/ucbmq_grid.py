"""The four agents of Menard et al. (2021), by default in their setting."""

from pathlib import Path

import typer

import euler_jax as ej

AGENTS = {
    "UCBVI": ej.agents.UCBVI(bonus="simplified", stage_dependent=True, cap="horizon"),
    "Greedy-UCBVI": ej.agents.GreedyUCBVI(),
    "UCBMQ": ej.agents.UCBMQ(bonus="simplified"),
    "OptQL": ej.agents.QLearning(bonus="simplified"),
}


def main(
    rows: int = 10,
    columns: int = 5,
    horizon: int = 100,
    episodes: int = 50_000,
    seeds: int = 8,
    at_goal: str = "continue",
    figure: Path | None = None,
) -> None:
    """Print each agent's regret, and draw the curves if given a file."""
    result = ej.simulate(AGENTS, ej.envs.open_grid(rows, columns, horizon, at_goal=at_goal), episodes, seeds)
    band = ej.stats.confidence_band(result["regret"].isel(instance=0, episode=-1))
    print("| agent | mean regret | 95% interval |\n| --- | --- | --- |")
    for label in AGENTS:
        mean, low, high = (band[part].sel(agent=label).item() for part in ("centre", "low", "high"))
        print(f"| {label} | {mean:,.0f} | {low:,.0f} to {high:,.0f} |")
    if figure is not None:
        ej.plots.regret(result).figure.savefig(figure)  # type: ignore[union-attr]


if __name__ == "__main__":
    typer.run(main)

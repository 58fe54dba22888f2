"""PSRL and UCRL2 on RiverSwim, beside Table 1 of Osband, Russo and Van Roy (2013): 500 episodes of 20 steps."""

import euler_jax as ej

PUBLISHED = {"psrl": 68.8, "ucrl2": 1260}
AGENTS = (
    ej.agents.PSRL(),
    ej.agents.PSRL(reward_prior="normal"),
    ej.agents.UCRL2(),
    ej.agents.UCRL2(widths="osband"),
)


def main() -> None:
    result = ej.simulate(AGENTS, ej.envs.river_swim(), episodes=500, seeds=128)
    band = ej.stats.confidence_band(result["regret"].isel(instance=0, episode=-1))
    print("| agent | mean regret | 95% interval | published | ratio |\n| --- | --- | --- | --- | --- |")
    for agent in AGENTS:
        mean, low, high = (band[part].sel(agent=agent.label).item() for part in ("centre", "low", "high"))
        published = PUBLISHED[agent.name]
        print(f"| {agent.label} | {mean:,.1f} | {low:,.1f} to {high:,.1f} | {published:,} | {mean / published:.2f} |")


if __name__ == "__main__":
    main()

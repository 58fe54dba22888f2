"""OPSRL and RandQL on the grid of Tiapkin et al. (2022, 2023), beside three runs of the authors' own code.

Those figures are not published ones. Their regret is V* less the sampled return, so that is shown beside the exact one.
"""

import euler_jax as ej

# For each number of episodes, the least and the greatest regret of the three runs.
AUTHORS_RANGES = {
    "opsrl": {1000: (13_749, 14_134), 2000: (16_971, 17_330)},
    "rand_ql": {10_000: (216_637, 219_029), 30_000: (411_516, 421_785)},
}


def main() -> None:
    grid = ej.envs.open_grid(10, 10, 50, success=0.8)
    print("| agent | episodes | exact regret | 95% interval | sampled regret | its range | the authors' code |")
    print("| --- " * 7 + "|")
    for name, figures in AUTHORS_RANGES.items():
        options = {"checkpoints": list(figures), "record": "reward"}
        result = ej.simulate(ej.agents.make(name), grid, max(figures), seeds=16, **options).squeeze()
        for episodes, (least, most) in figures.items():
            at = result.sel(episode=episodes)
            band, sampled = ej.stats.confidence_band(at["regret"]), episodes * at["optimal_value"] - at["reward"]
            mean, low, high = (band[part].item() for part in ("centre", "low", "high"))
            print(
                f"| {name} | {episodes:,} | {mean:,.0f} | {low:,.0f} to {high:,.0f} | {sampled.mean():,.0f} "
                f"| {sampled.min():,.0f} to {sampled.max():,.0f} | {least:,} to {most:,} |"
            )


if __name__ == "__main__":
    main()

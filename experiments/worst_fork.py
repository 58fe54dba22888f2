"""Search for EULER's worst fork: an MDP in which one coin decides the episode, as in the lower bounds."""

import numpy as np
from scipy.special import expit

import euler_jax as ej


def fork(vector: np.ndarray) -> ej.MDP:
    chance = expit(vector[0])
    return ej.envs.fork(actions=2, horizon=8, chance=chance, gap=(1 - chance) * expit(vector[1]), keeps_paying=True)


def main() -> None:
    print("| episodes | regret | over sqrt(H S A T) | chance | gap |\n| --- | --- | --- | --- | --- |")
    for episodes in (10**4, 10**6, 10**8, 10**10):
        found = ej.worst_mdp(ej.agents.Euler(), episodes=episodes, family=fork, parameters=2, generations=40)
        ratio = found.regret / ej.hardness(found.mdp).terms(episodes)["worst_case"]
        chance, gap = (found.mdp.recipe["options"][name] for name in ("chance", "gap"))
        regret = f"{found.regret:,.0f} ± {found.regret_error:,.0f}"
        print(f"| {episodes:,} | {regret} | {ratio:.2f} | {chance:.2f} | {gap:.2g} |")


if __name__ == "__main__":
    main()

# pyright: reportMissingImports=false
"""rlberry's UCBVI on a model from a file. It runs in rlberry's own environment, and prints episodes a second."""

import sys
import time

import numpy as np
from rlberry.envs import FiniteMDP
from rlberry.utils.logging import set_level
from rlberry_scool.agents.ucbvi import ucbvi


def main(path: str, planner: str, duration: str) -> None:
    """Time rlberry's agent. With a duration of 0, play one episode and end."""
    set_level("ERROR")
    if planner == "numba":
        import numba

        ucbvi.backward_induction_reward_sd = numba.njit(ucbvi.backward_induction_reward_sd)
    model = np.load(path)
    agent = ucbvi.UCBVIAgent(FiniteMDP(model["R"], model["P"], 0), horizon=int(model["H"]), gamma=1.0, seeder=0)
    agent._run_episode()  # `fit` would add a last plan, which is no part of learning
    best = 0.0
    for _ in range(3):
        episodes, began = 0, time.perf_counter()
        while (taken := time.perf_counter() - began) < float(duration):
            agent._run_episode()
            episodes += 1
        best = max(best, episodes / max(taken, 1e-9))
    print(best)


if __name__ == "__main__":
    main(*sys.argv[1:])

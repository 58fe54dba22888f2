import itertools
import math

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import euler_jax as ej
from experiments.claims import admissible, bracket_closes, chain, sample_complexity, total_variance, worst_case
from experiments.harness import cast, policies
from experiments.harness.lab import Lab
from experiments.studies import rivals
from tests.models import H, small, stochastic


def test_both_sides_of_the_law_of_total_variance_are_the_variance_over_all_paths():
    (P, R), policy = stochastic(0), np.random.default_rng(0).integers(2, size=(H, 3))
    chances, returns = [], []
    for rest in itertools.product(range(3), repeat=H):
        steps = [(s, policy[t, s], after) for t, (s, after) in enumerate(itertools.pairwise((0, *rest)))]
        chances.append(math.prod(P[step] for step in steps))
        returns.append(sum(R[step[:2]] for step in steps))
    mean, values = np.dot(chances, returns), policies.policy_values(small(), policy)
    variance = np.dot(chances, (np.array(returns) - mean) ** 2)
    assert values[0, 0] == pytest.approx(mean)
    assert total_variance.return_variance(small(), policy)[0] == pytest.approx(variance)
    assert total_variance.summed_variance(small(), policy, values)[0] == pytest.approx(variance)


def test_the_ideal_regret_is_that_of_an_index_played_step_by_step():
    def played(gap, episodes=4000):
        means, visits = np.array([0, 0, 0, gap]), np.ones(4)
        for _ in range(episodes - 4):
            visits[np.argmax(means + visits**-0.5)] += 1
        return gap * visits[:3].sum() / math.sqrt(episodes)

    assert worst_case.ideal_regret(4) == pytest.approx(max(map(played, np.linspace(0.01, 0.05, 9))), rel=0.01)
    assert 0.98 < worst_case.ideal_regret(10**7) / math.sqrt(10**7) < 1


def test_the_even_reward_of_the_shortest_chain():
    """Left twice pays 2 r. Right pays 1 with probability 1/2, and otherwise leaves one step for r."""
    assert chain.even_reward(2) == pytest.approx(1 / 3)


def test_the_episodes_needed_invert_a_square_root_and_are_not_extrapolated():
    lengths = np.array([1e6, 1e10, 1e14])
    needed = sample_complexity.episodes_needed(lengths, np.outer(lengths**0.5, [2, 2000]))
    assert_allclose(needed[0], 4 / sample_complexity.ACCURACIES**2)
    assert_allclose(needed[1], [4e12, 4e6 / 9e-8, np.nan, np.nan])


def test_the_allowed_width_of_one_certain_step():
    """With S = A = H = 1 and no variance: 14 L / 3 (n - 1) + 5 sqrt(2 L / n) + (6 L + 4 sqrt(2 L)) / n."""
    mdp, n, log = ej.MDP.from_arrays([[[1.0]]], [[0.5]], 1), 10**4, math.log(4e12 * 140)
    expected = 14 * log / (3 * (n - 1)) + 5 * math.sqrt(2 * log / n) + (6 * log + 4 * math.sqrt(2 * log)) / n
    widths = [bracket_closes.allowed_width(mdp, np.array([[visits]]), np.array([[0]])).item() for visits in (n, 0)]
    assert widths == pytest.approx([expected, 1])


def test_the_constants_of_a_fork_with_one_fair_coin(tmp_path):
    """One step in H = 8 has variance 1/4, and g^2 = 2 L Var."""
    found = admissible.constants(Lab(tmp_path, quick=True, workers=1), cast.EULER.agent, ej.envs.fork(gap=0))
    assert found == pytest.approx([2 * math.log(4 * 3 * 4 * 8e12 * 140) / 4 / 8] * 2, rel=1e-5)


def test_a_narrowed_interval_fails_the_assumptions_that_freedmans_meets():
    assert admissible.meets_assumptions(cast.Freedman()) and not admissible.meets_assumptions(cast.Freedman(slack=0.3))


def test_a_scale_is_chosen_on_seeds_that_are_not_reported():
    class Lucky(Lab):
        def simulate(self, agents, mdps, episodes, seeds, **options):
            """The scale 0.1 is best on the seeds from 32 on, and worst on those before."""
            regret = [[(agent.bonus_scale == 0.1) == (seed < 32) for seed in seeds] for agent in agents.values()]
            return {"regret": xr.DataArray(np.array(regret, float)[:, None, :, None])}

    found = rivals.contest(Lucky(None), "euler", small(), 10)
    assert found["scale"] == 0.1 and found["regret"].mean("seed").values.tolist() == [0, 1]

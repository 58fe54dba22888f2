"""The fused kernel against the JAX backend, which is the definition. Both draw the same random numbers."""

import functools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.engine.layout import Workload
from tests.models import Dithering, Simple
from tests.support.agreement import AGENTS, SCALE, WIDE, Sharing, assert_agree, ragged


class Nudged(Simple):
    """Every action is worth 1, and `nudge` for each unit of its mean reward. It acts at random half of the time."""

    nudge: float = 0.0
    exploration = 0.5

    def prepare(self, pair, setting):
        return self.nudge * pair.mean_reward, 1 + 0 * pair.visits


@pytest.mark.slow
def test_parting_is_excused_at_a_tie_within_rounding_and_nowhere_else():
    mdp = ej.MDP.from_arrays(np.ones((1, 2, 1)), [[0.2, 0.8]], 1)

    def agree(nudge):
        assert_agree(Nudged(nudge=-nudge), mdp, range(1, 9), seeds=8, tolerance=0.1, fused_agent=Nudged(nudge=nudge))

    with pytest.raises(AssertionError, match="not tied"):
        agree(0.01)
    agree(2e-7)


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.label)
@pytest.mark.slow
def test_every_count_based_agent_plays_the_same_episodes(agent):
    assert_agree(agent, ragged(), range(1, 151), seeds=20, tolerance=2e-5)


@pytest.mark.parametrize(
    ("agent", "mdps", "seeds"),
    [
        (AGENTS[0], [ragged(seed, reward_noise="bernoulli", reward_range=(-1, 2)) for seed in range(20)], 1),
        (AGENTS[3], [ragged(seed, start=None, start_sequence=[4, 0, 2, 2, 1][: 3 + seed % 2]) for seed in range(8)], 2),
        (AGENTS[5], ragged(**WIDE), 16),
        (Sharing(), ragged(**WIDE), 16),
    ],
    ids=["noisy rewards", "start sequences", "long lists", "many actions"],
)
@pytest.mark.slow
def test_every_kind_of_model_gives_the_same_episodes(agent, mdps, seeds):
    assert_agree(agent, mdps, range(1, 151), seeds=seeds, tolerance=2e-5)


@pytest.mark.parametrize(
    ("agent", "mdps", "seeds"),
    [
        (agents.Euler(bonus_scale=0.1), ragged(), 12),
        (AGENTS[3], [ragged(seed, reward_noise="bernoulli") for seed in range(12)], 1),
        (Dithering(per_step=True), ragged(), 12),
    ],
    ids=["pooled", "many instances", "random policy"],
)
@pytest.mark.slow
def test_leaps_are_the_same_draw_for_draw(agent, mdps, seeds):
    assert_agree(agent, mdps, [10**power for power in range(8)], seeds=seeds, leap=0.3, tolerance=1e-9)


@pytest.mark.parametrize("leap", [None, 0.2])
@pytest.mark.parametrize("agent", AGENTS[:1] + AGENTS[3:10] + AGENTS[11:], ids=lambda agent: agent.label)
@pytest.mark.slow
def test_a_run_has_the_same_bits_however_it_is_packed_and_paused(agent, leap):
    """Alone, a pair of one outcome takes a shorter path than in company. Each pause makes the kernel count afresh."""
    mdps, options = [ragged(seed, reward_noise="bernoulli") for seed in range(6)], {"leap": leap, "backend": "fused"}
    alone = ej.simulate(agent, mdps[4], 300, [7], **options)
    in_company = ej.simulate(agent, mdps, 300, [7], record="reward", **options).isel(instance=[4])
    xr.testing.assert_equal(alone, in_company.drop_vars("reward"))


def test_instances_with_the_same_successors_share_a_tile_and_keep_their_numbers():
    forks = [ej.envs.fork(gap=gap) for gap in np.linspace(0.01, 0.4, 20)]
    together = ej.simulate(agents.Euler(**SCALE), forks, 500, 1, backend="fused")["regret"]
    assert_array_equal(
        together[:, [17]], ej.simulate(agents.Euler(**SCALE), forks[17], 500, 1, backend="fused")["regret"]
    )


@pytest.mark.parametrize("leap", [None, 0.1])
def test_tiles_of_every_width_give_the_same_bits(monkeypatch, leap):
    """Few runs get half a tile, and huge models as little as one lane."""
    simulate = functools.partial(ej.simulate, agents.Euler(**SCALE), ragged(), 200, leap=leap, backend="fused")
    wide = simulate(17).isel(seed=[0, 1, 2])
    xr.testing.assert_equal(simulate(3), wide)
    for lanes in (1, 2):
        monkeypatch.setattr(Workload, "fitting", lambda *_, lanes=lanes: lanes)
        narrow = simulate(3)
        assert narrow["width"] == lanes
        xr.testing.assert_equal(narrow.drop_vars("width"), wide.drop_vars("width"))

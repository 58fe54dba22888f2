"""The fused kernel against the JAX engine, which is the definition. Both draw the same random numbers."""

import functools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.runtime import packing
from tests.models import Dithering, Simple


def ragged(seed=0, states=5, actions=3, **options):
    """Outcome lists of every length from 1, rewards that depend on the successor, and a start distribution."""
    rng = np.random.default_rng(seed)
    P = np.zeros((states, actions, states))
    for index, pair in enumerate(np.ndindex(states, actions)):
        length = 1 + (index + seed) % states
        P[pair][rng.permutation(states)[:length]] = rng.dirichlet(np.full(length, 3))
    options = {"start": rng.dirichlet(np.ones(states))} | options
    return ej.MDP.from_arrays(P, rng.random(P.shape), horizon=4, **options)


class Sharing(Simple):
    """Shares its ties among bounds that are often at the cap, and asks for what no other such agent does."""

    tie_break = "shared"
    tracks_visits = True

    def backup(self, prepared, following):
        lower, upper = super().backup(prepared, following)
        return agents.Bracket(lower, upper + 0.3 / (1 + following.extras.fewest_visits()))


SCALE = {"bonus_scale": 0.01}
AGENTS = [
    agents.Euler(**SCALE),
    agents.Euler(**SCALE, tie_break="first", logarithm="visits"),
    agents.Euler(**SCALE, tie_break="random", interval="hoeffding"),
    agents.UCBVI(bonus="bernstein", bonus_scale=0.002),
    agents.UCBVI(bonus="simplified", stage_dependent=True, cap="horizon", bonus_scale=0.3),
    agents.UCRL2(bonus_scale=0.03),
    agents.UBEV(bonus_scale=0.03),
    agents.UBEVS(bonus_scale=0.003),
    agents.ORLC(bonus="tight", **SCALE),
    agents.StrongEuler(bonus_scale=0.001),
    agents.RLSVI(**SCALE),
    agents.EpsilonGreedy(),
    Sharing(),
    Dithering(per_step=True),
]
WIDE = {"states": 11, "actions": 10}  # past the sizes at which loops are written out


def assert_agree(agent, mdps, checkpoints, *, tolerance, **options):
    """Rounding may flip a tie, after which two runs part for good. Up to there all must agree, and few may part."""
    ours, theirs = (
        ej.simulate(agent, mdps, checkpoints[-1], checkpoints=checkpoints, record="all", backend=backend, **options)
        for backend in ("fused", "jax")
    )
    flipped = (abs(ours["action_probabilities"] - theirs["action_probabilities"]) > 1e-6).any(
        ["step", "state", "action"]
    )
    together = (flipped | (ours["visits"] != theirs["visits"]).any(["state", "action"])).cumsum("episode") == 0
    assert together.isel(episode=-1).mean() >= 0.75
    assert len(np.unique(ours["regret"].isel(episode=-1))) > 1
    assert set(ours) == set(theirs)
    for name in ours:
        kept = together if "episode" in ours[name].dims else together.isel(episode=-1)
        assert_allclose(ours[name].where(kept), theirs[name].where(kept), rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.label)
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
def test_leaps_are_the_same_draw_for_draw(agent, mdps, seeds):
    assert_agree(agent, mdps, [10**power for power in range(8)], seeds=seeds, leap=0.3, tolerance=1e-9)


@pytest.mark.parametrize("leap", [None, 0.2])
@pytest.mark.parametrize("agent", AGENTS[:1] + AGENTS[3:10] + AGENTS[11:], ids=lambda agent: agent.label)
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
        monkeypatch.setattr(packing, "most_lanes", lambda *_, lanes=lanes: lanes)
        narrow = simulate(3)
        assert narrow["width"] == lanes
        xr.testing.assert_equal(narrow.drop_vars("width"), wide.drop_vars("width"))

"""The fused kernel against the JAX backend, which is the definition. Both draw the same random numbers."""

import functools

import jax
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.engine.layout import Workload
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


def scores_on_jax(agent, mdp, seed, episode, planned):
    """What the JAX backend compared in one episode, [step, state, action]."""
    seen = {}

    def note(now, steps_left, score):
        if now == episode:
            seen[mdp.horizon - int(steps_left)] = np.array(score[..., 0])

    class Spy(type(agent)):
        def prepare(self, pair, setting):
            return super().prepare(pair, setting), setting

        def backup(self, prepared, following):
            values = super().backup(prepared[0], following)
            _, cap = self.limits(following.steps_left, prepared[1])
            score = values.upper if self.tie_break == "unclipped" else values.upper.clip(max=cap)
            jax.debug.callback(note, prepared[1].episode, following.steps_left, score)
            return values

    ej.simulate(Spy(**agent.options), mdp, episode, [seed], planned_episodes=planned, backend="jax")
    return np.array([seen[step] for step in range(mdp.horizon)])


def assert_parts_at_a_tie(agent, mdp, ours, theirs):
    """Two runs at the episode where they part. Planning goes backward, so the last step that differs is the cause."""
    chances = np.array([run["action_probabilities"] for run in (ours, theirs)])
    differing = np.argwhere(abs(chances[0] - chances[1]) > 1e-6)
    assert differing.size, "the same policy played another episode"
    step, state, _ = differing[-1]
    scores = scores_on_jax(agent, mdp, ours["seed"].item(), ours["episode"].item(), ours.attrs["planned_episodes"])[
        step, state
    ]
    favoured = np.isclose(chances[:, step, state], chances[:, step, state].max(axis=1, keepdims=True)).any(axis=0)
    assert np.ptp(scores[favoured]) <= 16 * np.spacing(abs(scores[favoured]).max()), "the actions were not tied"


def assert_agree(agent, mdps, checkpoints, *, tolerance, fused_agent=None, **options):
    """All must agree, but for an exact run after rounding has flipped one of its ties."""
    options |= {"episodes": checkpoints[-1], "checkpoints": checkpoints, "record": "all"}
    ours = ej.simulate({"it": fused_agent or agent}, mdps, backend="fused", **options).squeeze("agent")
    theirs = ej.simulate({"it": agent}, mdps, backend="jax", **options).squeeze("agent")
    flipped = abs(ours["action_probabilities"] - theirs["action_probabilities"]) > 1e-6
    parted = flipped.any(["step", "state", "action"]) | (ours["visits"] != theirs["visits"]).any(["state", "action"])
    for instance, seed in np.argwhere(parted.any("episode").values):
        assert "leap" not in options, "leaping runs parted"
        where = {"instance": instance, "seed": seed, "episode": parted.values[instance, seed].argmax()}
        mdp = mdps[instance] if isinstance(mdps, list) else mdps
        assert_parts_at_a_tie(agent, mdp, ours.isel(where), theirs.isel(where))
    together = parted.cumsum("episode") == 0
    assert len(np.unique(ours["reward"].isel(episode=-1))) > 1
    assert set(ours) == set(theirs)
    for name in ours:
        kept = together if "episode" in ours[name].dims else together.isel(episode=-1)
        assert_allclose(ours[name].where(kept), theirs[name].where(kept), rtol=tolerance, atol=tolerance, err_msg=name)


class Nudged(Simple):
    """Every action is worth 1, and `nudge` for each unit of its mean reward. It acts at random half of the time."""

    nudge: float = 0.0
    exploration = 0.5

    def prepare(self, pair, setting):
        return self.nudge * pair.mean_reward, 1 + 0 * pair.visits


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

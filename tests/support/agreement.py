"""Models, agents and an assertion for comparing the kernel with the JAX backend, run for run."""

import jax
import numpy as np
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax import agents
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
    differs = flipped | (ours["visits"] != theirs["visits"])
    parted = differs.any(["step", "state", "action"]).transpose("instance", "seed", "episode")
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

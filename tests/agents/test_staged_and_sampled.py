"""EQO, UCB-Advantage, OPSRL and RandQL against their oracles, and through each way of running them."""

import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.compiler import draws
from euler_jax.engine import noise
from tests import oracle
from tests.agents import staged_and_sampled as oracles
from tests.agents import test_real_models as real
from tests.cli.test_run import command  # noqa: F401
from tests.models import H, one_run, stochastic

K = 20_000
CASES = {
    "EQO": {"bonus_scale": 0.05, "delta": 0.2},
    "UCBAdvantage": {"bonus_scale": 0.2, "delta": 0.9, "reference_visits": 40},
    "OPSRL": {"samples": 3, "prior_visits": 0.6},
    "RandQL": {"copies": 3, "inflation": 1.5, "prior_visits": 0.7},
}
EPISODES = {"EQO": 200, "UCBAdvantage": 800, "OPSRL": 200, "RandQL": 200}
LONG = 8000  # only long stages favour the advantage
P, R = stochastic(1)[0], np.random.default_rng(2).random((3, 2, 3))
MODEL = ej.MDP.from_arrays(P, R, H)
GAMMAS = jax.jit(draws.gammas)


class ShownRandQL(agents.RandQL):
    """Its values are no bounds, so results leave them out."""

    has_upper = True


class SameDraws:
    """The gamma and uniform variables that a run's key gives each place. All that is made of them is in float64."""

    def __init__(self, instance, seed=0):
        self.keys = noise.run_keys(np.uint32(instance)[:, None], np.array([seed]))

    def key(self, episode, use):
        return np.array(noise.words(self.keys[noise.Stream.AGENT], np.array([episode]), np.array([use])))

    def log_gammas(self, key, shapes, first_row=0):
        rows, columns = np.indices(shapes.shape)
        factor, power = map(np.float64, GAMMAS(key[:, 0], first_row + rows, columns, np.float32(shapes)))
        return np.log(factor, out=np.full(shapes.shape, -np.inf), where=shapes > 0) - power

    def uniform(self, episode, step):
        return noise.draws(self.key(episode, noise.Use.UPDATE), np.array([step]), np.array([0]))[0].item() / 2**31

    def rates(self, episode, step, copies, for_u, for_w):
        shapes = np.tile([*for_u[::-1], *for_w], (copies, 1))
        logs = self.log_gammas(self.key(episode, noise.Use.UPDATE), shapes, step * copies)
        return shares(logs[:, :2])[:, 1], shares(logs[:, 2:])[:, 0]

    def models(self, episode, samples, moves, ones, zeros):
        shapes = np.concatenate([moves, ones[..., None], zeros[..., None]], axis=-1).reshape(ones.size, -1)
        logs = self.log_gammas(self.key(episode, noise.Use.PLAN), shapes.repeat(samples, axis=0))
        logs = np.moveaxis(logs.reshape(*ones.shape, samples, -1), -2, 0)
        return shares(logs[..., :-2]), shares(logs[..., -2:])[..., 0]


def shares(logs):
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def assert_same_plan(agent, policy, upper, reference):
    Q, expected, _ = reference.plan()
    assert (np.take_along_axis(Q, policy[..., None], -1)[..., 0] >= Q.max(axis=-1) - 1e-5).all()
    if getattr(agent, "has_upper", False):
        assert abs(upper[:H] - expected[:H]).max() < 1e-5
    else:
        assert np.isnan(upper[:H]).all()


def assert_nothing_was_idle(reference):
    """The clips were left, and each of UCB-Advantage's targets was at some time the least: the third, in a long run."""
    values = reference.plan()[1]
    assert values is None or values[0].min() < H - 0.2
    if isinstance(reference, oracles.UCBAdvantage):
        assert min(reference.winners[: 2 + (reference.k >= LONG)]) >= 3
        assert (reference.W[1:H, : reference.S] < H).sum() >= 4


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_a_learner_plans_as_the_oracle_does(name):
    agent, rng = getattr(agents, name)(**CASES[name]), np.random.default_rng(1)
    learner = ej.Learner(agent, 3, 2, H, K, seed=5)
    reference = getattr(oracles, name)(3, 2, H, K, draws=SameDraws([0, 0], 5), **CASES[name])
    for _ in range(50):
        assert_same_plan(agent, learner.plan().policy, learner.plan().upper, reference)
        policies = rng.integers(2, size=((LONG if name == "UCBAdvantage" else EPISODES[name]) // 50, H, 3))
        episodes = [oracle.play(P, R, policy, 0, rng) for policy in policies]
        learner.observe(*zip(*episodes, strict=True))
        for episode in episodes:
            reference.observe(*episode)
    assert_nothing_was_idle(reference)
    if name == "RandQL":
        assert_allclose(learner._knowledge._memory.q, reference.Q, atol=1e-5)


def assert_run_is_the_oracles(backend, name, mdp, P, R, end=None, episodes=None, **model):
    """The oracle is shown the run's own episodes, which are played again from the environment's draws.

    P and R are [H, S, A, S], in the units that the agent sees.
    """
    options, every, same = CASES[name], range(1, (episodes or EPISODES[name]) + 1), SameDraws(mdp.instance_key)
    agent = (ShownRandQL if (name, backend) == ("RandQL", "fused") else getattr(agents, name))(**options)
    record = ["policy", "upper_values", "visits"]
    run = one_run(
        ej.simulate(agent, mdp, every[-1], 1, planned_episodes=K, checkpoints=every, record=record, backend=backend)
    )
    (_, S, A, _), (low, high) = P.shape, mdp.reward_range
    reference, visits = getattr(oracles, name)(S, A, H, K, draws=same, **options, **model), np.zeros((S, A))
    uppers = (run["upper_values"].values - low * np.arange(H, 0, -1)[:, None]) / (high - low)
    for k, policy, upper in zip(every, run["policy"].values, uppers, strict=True):
        assert_same_plan(agent, policy, upper, reference)
        states, actions, rewards = [int(mdp.start.argmax())], [], []
        for t, move in enumerate(noise.draws(same.keys[noise.Stream.ENVIRONMENT], np.array([k]), np.arange(H))[0]):
            if (s := states[-1]) == S:
                break
            y = (move / 2**31 >= P[t, s, policy[t, s]].cumsum()[:-1]).sum()
            states.append(S if y == end else y)
            actions.append(policy[t, s])
            rewards.append(R[t, s, policy[t, s], y])
            visits[s, policy[t, s]] += 1
        reference.observe(states, actions, rewards)
    assert_array_equal(run["visits"][-1, :end], visits[:end])
    assert_nothing_was_idle(reference)


@pytest.mark.parametrize("backend", ["jax", "fused"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_a_run_plans_as_the_oracle_does_in_every_episode(backend, name):
    episodes = LONG if (name, backend) == ("UCBAdvantage", "fused") else None
    assert_run_is_the_oracles(
        backend, name, MODEL, *(np.tile(each, (H, 1, 1, 1)) for each in (P, R)), episodes=episodes
    )


@pytest.mark.parametrize("name", ["UCBAdvantage", "OPSRL", "RandQL"])
@pytest.mark.slow
def test_the_kernel_plans_as_the_oracle_does_with_steps_masks_and_an_end(name):
    """Rewards run from -0.25 to 1, so a step after the end is worth 0.2. Every move may reach the end."""
    P, allowed = real.P * 0.9 + [0, 0, 0.1], real.ALLOWED
    mdp = ej.MDP.from_arrays(P, real.R, layout="HSAS", available=allowed, known_end=True, reward_range=(-0.25, 1))
    R, model = np.repeat(real.R[..., None] + 0.25, 3, -1) / 1.25, {"allowed": allowed, "stage_dependent": True}
    assert_run_is_the_oracles("fused", name, mdp, P, R, end=2, idle=0.2, **model)


def test_eqo_counts_every_steps_pairs_in_both_logarithms_on_a_model_by_step():
    """With K = 10^7 the second term of c is the larger."""
    options = {"bonus_scale": 0.002, "cap": "steps_left"}
    reference = oracles.EQO(3, 3, H, 10**7, stage_dependent=True, allowed=real.ALLOWED, **options)
    plan = real.taught(agents.EQO(**options), reference, 10**7)
    assert_same_plan(agents.EQO(), plan.policy, plan.upper, reference)
    assert_nothing_was_idle(reference)


@pytest.mark.parametrize(("planned", "width"), [(10, 43.21653), (10**6, 935.8726)])
def test_eqos_constant_is_the_larger_of_its_two_terms(planned, width):
    """S = A = H = 1, so l1 = ln 480 = 6.173786. The terms are 7 l1 and 1.4 sqrt(K l1 / ln(1 + K))."""
    learner = ej.Learner(agents.EQO(), 1, 1, 1, planned)
    learner.observe(np.zeros((2000, 2)), np.zeros((2000, 1)), np.full((2000, 1), 0.25))
    assert learner.plan().upper[0, 0] == pytest.approx(0.25 + width / 2000, rel=1e-5)


def test_ucb_advantage_is_its_oracle_at_the_papers_scale_and_sets_its_reference_at_the_papers_time():
    """N0 = S A H^6 ln(2 / delta) is 473 here. Only after thousands of visits is the advantage's bonus less."""
    learner, rng = ej.Learner(agents.UCBAdvantage(), 2, 1, 2, K), np.random.default_rng(0)
    reference, states = oracles.UCBAdvantage(2, 1, 2, K), rng.integers(2, size=(20_000, 3)) * [0, 1, 1]
    learner.observe(states, 0 * states[:, 1:], 0.3 * states[:, :-1])
    for path in states.tolist():
        reference.observe(path, [0, 0], [0, 0.3 * path[1]])
    assert reference.winners[2] and reference.W[1, 0] < 1
    assert_allclose(learner.plan().upper, reference.plan()[1], rtol=3e-6)


@pytest.mark.parametrize("name", ["OPSRL", "RandQL"])
def test_at_its_defaults_it_plays_each_pair_as_often_as_the_oracle_on_numpys_generator(name):
    """Each of 12 means must be within 4 standard errors, and those are held under one visit."""
    rng, runs, stops = np.random.default_rng(0), 200, [10, 30]
    expected = np.zeros((runs, max(stops), 3, 2))
    for visits in expected:
        reference = getattr(oracles, name)(3, 2, H, K, draws=oracles.OwnDraws(rng))
        for counts in visits:
            states, actions, rewards = oracle.play(P, R, reference.plan()[0].argmax(axis=-1), 0, rng)
            reference.observe(states, actions, rewards)
            np.add.at(counts, (states[:-1], actions), 1)
    expected = expected.cumsum(axis=1)[:, np.subtract(stops, 1)]
    result = ej.simulate(getattr(agents, name)(), MODEL, max(stops), 4096, checkpoints=stops, record="visits")
    found = result["visits"].values[0, 0]
    error = np.sqrt(expected.var(axis=0) / runs + found.var(axis=0) / len(found))
    assert error.max() < 1 and (abs(found.mean(axis=0) - expected.mean(axis=0)) < 4 * error).all()


def test_eqo_leaps_with_the_regret_of_its_exact_runs():
    table = ej.check_leaping(agents.EQO(), MODEL, 20_000, 128, tolerances=[0.01]).squeeze()
    leapt = table.sel(leap=0.01)
    assert leapt["bias_error"] < 0.005 and abs(leapt["bias"]) < 0.02 and leapt["plans"] < 4000


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [
        ("eqo", "cap", [None, 4]),
        ("eqo", "delta", [0, 1, math.nan]),
        ("ucb_advantage", "reference_visits", [0, 0.5, math.nan, math.inf, True, "20", [20]]),
        ("opsrl", "samples", [0, 2.5, True, None, 10**6]),
        ("opsrl", "prior_visits", [0, math.nan, math.inf, None]),
        ("rand_ql", "copies", [0, 2.5, True, None, 10**6]),
        ("rand_ql", "inflation", [0, math.nan, math.inf, None]),
        ("rand_ql", "prior_visits", [0, math.nan, math.inf, True, "1"]),
    ],
)
def test_a_bad_option_is_refused_by_name(name, option, values):
    for value in values:
        with pytest.raises(ej.InputError, match=option):
            agents.make(name, **{option: value})


def test_only_the_settings_of_a_theorem_have_no_caveat():
    assert agents.EQO().caveat() is agents.UCBAdvantage().caveat() is None
    others = agents.UCBAdvantage(reference_visits=20), agents.OPSRL(), agents.RandQL()
    assert {agent.caveat() for agent in others} == {"no guarantee"}


SPEC = """
episodes = 60
seeds = 2
envs = [{ name = "chain", states = 3 }]
agents = [
    { name = "ucb_advantage", bonus_scale = 0.02, reference_visits = 5 },
    { name = "rand_ql", copies = 2, prior_visits = 3 },
]
"""


def test_options_whose_default_is_none_pass_through_the_command_line_a_sweep_and_a_file(command, tmp_path):  # noqa: F811
    both = [agents.UCBAdvantage(bonus_scale=0.02, reference_visits=5), agents.RandQL(copies=2, prior_visits=3)]
    expected = ej.simulate(both, ej.envs.chain(3), 60, 2)["regret"]
    line = "run --env chain -e states=3 --episodes 60 --seeds 2 --out ran --agent ucb-advantage --agent rand_ql"
    line += " -a ucb_advantage.bonus_scale=0.02 -a ucb_advantage.reference_visits=5"
    assert command(f"{line} -a rand_ql.copies=2 -a rand_ql.prior_visits=3")[0] == 0
    (tmp_path / "spec.toml").write_text(SPEC)
    ej.sweep.run("spec.toml", "swept", workers=1, progress=False)
    for found in (ej.load("ran/result.nc"), ej.load("swept")):
        assert found["agent"].values.tolist() == [agent.label for agent in both]
        assert_array_equal(found["regret"], expected)
    for agent in both:
        ej.Learner(agent, 1, 2, 1, 10).save("learner.nc", overwrite=True)
        assert ej.Learner.load("learner.nc")._agent == agent

"""Every built-in agent plans as a separate NumPy version of its formulas does, given the same episodes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax import agents
from euler_jax.engine.noise import Stream
from tests.support import references
from tests.support.replay import DISCOUNTED, PLAIN, RICH, H, K, SameDraws, assert_left_the_clips, assert_same_plan

EPISODES, COMPARED = 300, (1, 2, 3, 10, 60, 300)
# The scales are such that 300 episodes bring the bounds inside their clips. PSRL has tests of its own below.
CASES = {
    "Euler": {"bonus_scale": 0.02, "delta": 0.2},
    "StrongEuler": {"bonus_scale": 0.002, "delta": 0.2},
    "EulerGP": {"bonus_scale": 0.015, "delta": 0.2},
    "UCBVI": {"bonus_scale": 0.005, "delta": 0.2},
    "MonotoneUCBVI": {"bonus_scale": 0.005, "delta": 0.2},
    "GreedyUCBVI": {"bonus_scale": 0.8},
    "MVP": {"bonus_scale": 0.0005, "delta": 0.2},
    "EQO": {"bonus_scale": 0.01, "delta": 0.2},
    "UCRL2": {"bonus_scale": 0.1, "delta": 0.2},
    "KLUCRL": {"bonus_scale": 0.4, "delta": 0.2},
    "UBEV": {"bonus_scale": 0.1, "delta": 0.2},
    "UBEVS": {"bonus_scale": 0.03, "delta": 0.2},
    "ORLC": {"bonus_scale": 0.0003, "delta": 0.2},
    "QLearning": {"bonus_scale": 0.02, "delta": 0.2},
    "UCBMQ": {"bonus_scale": 1e-6, "delta": 0.2},
    "UCBAdvantage": {"bonus_scale": 0.05, "delta": 0.9, "reference_visits": 40},
    "RandQL": {"copies": 3, "inflation": 1.5, "prior_visits": 0.7},
    "OPSRL": {"samples": 3, "prior_visits": 0.6},
    "RLSVI": {"bonus_scale": 0.05},
    "EpsilonGreedy": {"epsilon": 0.3},
    "PolicyGradient": {"learning_rate": 0.05},
    "BPIUCBVI": {"bonus_scale": 0.0003, "delta": 0.2},
    "BPIUCRL": {"bonus_scale": 0.05, "delta": 0.2},
    "RFExpress": {"bonus_scale": 0.001, "delta": 0.2},
}
COUNT_BASED = [name for name in CASES if issubclass(getattr(agents, name), agents.CountAgent)]
VARIANTS = [
    ("Euler", {"bonus_scale": 0.1, "correction": False}),
    ("Euler", {"bonus_scale": 0.05, "logarithm": "visits"}),
    ("UCBVI", {"bonus_scale": 0.02, "bonus": "bernstein", "cap": "horizon"}),
    ("UCBVI", {"bonus_scale": 0.005, "bonus": "bernstein", "stage_dependent": True}),
    ("UCBVI", {"bonus": "simplified", "stage_dependent": True, "cap": "horizon"}),
    ("MonotoneUCBVI", {"bonus_scale": 0.02, "bonus": "bernstein", "cap": "horizon"}),
    ("GreedyUCBVI", {"stage_dependent": False}),
    ("MVP", {"bonus_scale": 0.001, "cap": "horizon"}),
    ("EQO", {"bonus_scale": 0.01, "cap": "steps_left"}),
    ("UCRL2", {"bonus_scale": 0.3, "widths": "osband"}),
    ("UBEV", {"bonus_scale": 0.05, "form": "paper"}),
    ("ORLC", {"bonus_scale": 0.1, "bonus": "tight"}),
    ("ORLC", {"bonus_scale": 0.1, "bonus": "tight", "known_rewards": True}),
    ("QLearning", {"bonus_scale": 0.05, "bonus": "bernstein", "cap": "horizon"}),
    ("QLearning", {"bonus_scale": 0.8, "bonus": "simplified"}),
    ("UCBMQ", {"bonus_scale": 0.8, "bonus": "simplified"}),
    ("RLSVI", {"bonus": "simplified", "stage_dependent": False}),
    *((name, CASES[name] | {"known_rewards": name != "BPIUCBVI"}) for name in COUNT_BASED if name != "RFExpress"),
]


@pytest.fixture(autouse=True)
def show_the_values_of_rand_ql(monkeypatch, request):
    """They are no bounds, so results leave them out. JAX would keep a program compiled with this change."""
    if "RandQL" in request.node.name and "run" in request.node.name and "jax" not in request.node.name:
        monkeypatch.setattr(agents.RandQL, "has_upper", True)


def assert_run_is_the_references(name, options, world, backend="fused"):
    """Replay a run's episodes from the environment's draws, and show them to the reference."""
    agent, mdp, every = getattr(agents, name)(**options), world.mdp, range(1, EPISODES + 1)
    draws = SameDraws(mdp.instance_key)
    reference = world.reference(name, draws=draws, **options)
    record = ["action_probabilities", "upper_values", "lower_values"]
    if certifies := hasattr(reference, "certificate"):
        record += ["certificate", "simple_regret"]
    backend = "jax" if name == "PolicyGradient" else backend  # which has no kernel
    run = ej.simulate(agent, mdp, EPISODES, 1, planned_episodes=K, checkpoints=every, record=record, backend=backend)
    for episode, *plan in zip(every, *(run[each].values[0, 0, 0] for each in record), strict=True):
        if episode in COMPARED:
            assert_same_plan(agent, world, reference, *plan[:3])
            if certifies:
                span = np.ptp(world.reward_range)
                assert plan[3] == pytest.approx(span * reference.certificate(np.eye(3)[0]), rel=1e-4)
                best = ej.solve(mdp).start_value
                assert plan[4] == pytest.approx(best - recommended_value(world, reference, plan[0]), abs=1e-5)
        uniforms = draws.by_step(Stream.ACTIONS, episode), draws.by_step(Stream.ENVIRONMENT, episode)
        states, actions, rewards = world.play(plan[0], *uniforms)
        reference.observe(states, actions, world.rescaled(rewards))
    assert_left_the_clips(world, reference)


def recommended_value(world, reference, played):
    """BPI-UCRL recommends the policy that is greedy for its lower bound, and the others the policy played."""
    policy = played.argmax(axis=-1)
    if isinstance(reference, references.BPIUCRL):
        policy = np.where(reference.allowed, np.maximum(reference.lower_Q, -1e300), -np.inf).argmax(axis=-1)
    V, states = np.array(world.terminal, float), np.arange(3)
    for t in reversed(range(H)):
        V = (world.P[t] * (world.R[t] + world.discount * V)).sum(axis=-1)[states, policy[t]]
    return V[0]


def test_every_agent_and_every_option_has_a_case():
    """So no option is accepted and then ignored. Those left out here have tests of their own."""
    assert {getattr(agents, name).name for name in [*CASES, "PSRL"]} == set(agents.names())
    elsewhere = {"Euler": {"interval", "reward_bonus"}, "PolicyGradient": {"optimizer"}, "RFExpress": {"known_rewards"}}
    for name, options in CASES.items():
        tried = {*options, *(option for kind, more in VARIANTS if kind == name for option in more)}
        assert set(getattr(agents, name)().options) - tried - {"tie_break"} == elsewhere.get(name, set()), name


@pytest.mark.parametrize("name", CASES)
def test_a_run_plans_as_the_reference_does(name):
    assert_run_is_the_references(name, CASES[name], PLAIN)


@pytest.mark.parametrize("name", ["Euler", "UBEV", "MVP", "EulerGP", "UCBMQ", "OPSRL", "BPIUCBVI"])
def test_a_discounted_run_plans_as_the_reference_does(name):
    assert_run_is_the_references(name, CASES[name], DISCOUNTED)


def test_a_visit_agents_episode_goes_on_in_the_true_model_after_a_known_end():
    assert_run_is_the_references("QLearning", CASES["QLearning"], RICH)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["fused", "jax"])
@pytest.mark.parametrize("name", CASES)
def test_a_discounted_run_with_steps_masks_and_an_end_plans_as_the_reference_does(name, backend):
    assert_run_is_the_references(name, CASES[name], RICH, backend)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_each_option_is_that_of_the_reference(name, options):
    assert_run_is_the_references(name, options, DISCOUNTED)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_discounted_learner_plans_as_the_reference_does_on_random_play(name):
    options = CASES[name] | ({"known_rewards": False} if name == "BPIUCBVI" else {})
    agent, rng, world = getattr(agents, name)(**options), np.random.default_rng(1), DISCOUNTED
    learner = ej.Learner(agent, 3, 2, H, K, seed=5, **world.options)
    reference = world.reference(name, draws=SameDraws([0, 0], 5), **options)
    for count in (0, 1, 9, 290):
        for _ in range(count):
            episode = world.play(np.full((H, 3, 2), 0.5), *rng.random((2, H)))
            learner.observe(*episode)
            reference.observe(*episode)
        plan = learner.plan()
        assert_same_plan(agent, world, reference, plan.probabilities, plan.upper, plan.lower)
    assert_left_the_clips(world, reference)


@pytest.mark.parametrize(
    ("world", "options", "backend"),
    [
        (PLAIN, {}, "fused"),
        pytest.param(DISCOUNTED, {"prior_visits": 9}, "fused", marks=pytest.mark.slow),
        pytest.param(DISCOUNTED, {"reward_prior": "normal"}, "fused", marks=pytest.mark.slow),
        pytest.param(DISCOUNTED, {}, "jax", marks=pytest.mark.slow),
    ],
    ids=["plain", "discounted", "normal prior", "on JAX"],
)
def test_psrl_plays_each_action_as_often_as_the_posterior_finds_it_best(world, options, backend):
    """Given its own past, each of a run's choices has the reference's probability.

    So a choice less that probability has mean 0. It is weighted by the probability less 1/2 too, which shows a
    posterior that is too wide or too narrow.
    """
    mdp, runs, episodes, rng = world.mdp, 200, 12, np.random.default_rng(0)
    result = ej.simulate(
        agents.PSRL(**options),
        mdp,
        episodes,
        runs,
        checkpoints=range(1, episodes + 1),
        record="policy",
        backend=backend,
    )
    played, chance = result["policy"].values[0, 0], np.zeros((runs, episodes, H, 3))
    for seed in range(runs):
        reference, draws = world.reference("PSRL", **options), SameDraws(mdp.instance_key, seed)
        for index, policy in enumerate(played[seed]):
            chance[seed, index] = reference.policies(rng, 200).mean(axis=0)
            reference.observe(*world.play(np.eye(2)[policy], np.zeros(H), draws.by_step(Stream.ENVIRONMENT, index + 1)))
    sampling = chance * (1 - chance) / 199  # what the noise of the reference's 200 draws takes from the product
    for excess in (played - chance, (played - chance) * (chance - 0.5) + sampling):
        by_run = excess.mean(axis=1)
        error = by_run.std(axis=0) / runs**0.5
        assert error.max() < 0.012 and (abs(by_run.mean(axis=0)) < 4 * error).all()
    assert abs(chance[:, -1].mean(axis=0) - 0.5).max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["OPSRL", "RandQL"])
def test_at_its_defaults_it_plays_each_pair_as_often_as_the_reference_on_numpys_generator(name):
    """Each of 12 means must be within 4 standard errors, and those are held under one visit."""
    rng, runs, stops = np.random.default_rng(0), 200, [10, 30]
    expected = np.zeros((runs, max(stops), 3, 2))
    for visits in expected:
        reference = PLAIN.reference(name, draws=references.OwnDraws(rng))
        for counts in visits:
            states, actions, rewards = PLAIN.play(np.eye(2)[reference.plan()[0].argmax(axis=-1)], *rng.random((2, H)))
            reference.observe(states, actions, rewards)
            np.add.at(counts, (states[:-1], actions), 1)
    expected = expected.cumsum(axis=1)[:, np.subtract(stops, 1)]
    result = ej.simulate(getattr(agents, name)(), PLAIN.mdp, max(stops), 4096, checkpoints=stops, record="visits")
    found = result["visits"].values[0, 0]
    error = np.sqrt(expected.var(axis=0) / runs + found.var(axis=0) / len(found))
    assert error.max() < 1
    assert_allclose((found.mean(axis=0) - expected.mean(axis=0)) / error, 0, atol=4)

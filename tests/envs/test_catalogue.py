"""What holds for every environment."""

import dataclasses
import inspect
import json

import jax
import numpy as np
import pytest
import scipy.stats

import euler_jax as ej
from euler_jax import envs
from euler_jax.engine import noise
from euler_jax.engine.scan.rollout import rollout
from euler_jax.engine.shapes import Shape
from euler_jax.engine.tables import tabulate

OPTIONS = [(name, option) for name in envs.names() for option in inspect.signature(getattr(envs, name)).parameters]
OTHER = {
    "at_goal": "stay",
    "best": 0,
    "chance": 0.25,
    "duration": 3,
    "failure": "stay",
    "hole_reward": -1,
    "horizon": 7,
    "left_reward": 0.01,
    "map": "SG",
    "reward_sd": 0.5,
    "spread": 0.5,
    "step_reward": -1,
    ("chain", "slip"): 0.3,
    ("gridworld", "slip"): "any",
}
NEEDS = {"hole_reward": {"map": "S.H/..G"}, "reward_sd": {"reward_noise": "gaussian", "reward_sd": 0.1}}
RUNS = 2**14


def another(name, option):
    default = inspect.signature(getattr(envs, name)).parameters[option].default
    if option == "reward_noise":
        return "none" if default == "bernoulli" else "bernoulli"
    if (key := option if option in OTHER else (name, option)) in OTHER:
        return OTHER[key]
    return not default if isinstance(default, bool) else default + 1 if isinstance(default, int) else default / 2


@pytest.mark.parametrize(("name", "option"), OPTIONS)
def test_each_option_changes_the_model_and_its_label(name, option):
    base = NEEDS.get(option, {})
    before, after = envs.make(name, **base), envs.make(name, **base | {option: another(name, option)})
    assert after.fingerprint != before.fingerprint and f"{option}=" in after.label
    recipe = json.loads(json.dumps(after.recipe))
    assert envs.make(recipe["name"], **recipe["options"]).fingerprint == after.fingerprint


@pytest.mark.parametrize(("name", "option"), OPTIONS)
def test_each_option_refuses_nonsense_and_absurd_sizes(name, option):
    base = NEEDS.get(option, {})
    sizes = [10**12] if type(another(name, option)) is int and "reward" not in option else []
    for nonsense in ["many", float("nan"), *(sizes if option not in ("seed", "duration") else [])]:
        with pytest.raises(ej.InputError):
            envs.make(name, **base | {option: nonsense})


def padded(outcomes, values, width):
    """Arrange a quantity per outcome as a table, independently of the engine's layout."""
    lists = np.split(values, outcomes.offsets[1:-1])
    return np.array([[*each, *[0] * (width - len(each))] for each in lists]).reshape(*outcomes.shape, width)


def assert_binomial(hits, trials, chance):
    """Exact tests, which together fail by luck once in a million."""
    tails = np.minimum(scipy.stats.binom.cdf(hits, trials, chance), scipy.stats.binom.sf(hits - 1, trials, chance))
    assert tails.min() > 1e-6 / (2 * tails.size)


@pytest.mark.parametrize("name", [*envs.names(), "FrozenLake-v1", "CliffWalkingSlippery-v1"])
@pytest.mark.slow
def test_sampled_frequencies_match_the_tables_that_regret_comes_from(name):
    """Random actions, from the model's own start and then from everywhere."""
    mdp = ej.MDP.from_gymnasium(name, 3) if "-v" in name else envs.make(name)
    mdp = mdp if mdp.stage_dependent else dataclasses.replace(mdp, horizon=3)
    outcomes, width = mdp.outcomes, Shape.of(mdp).outcomes
    policy = np.full((mdp.horizon, mdp.states, mdp.actions, 1), 1 / mdp.actions, np.float32)
    keys, play = noise.run_keys(mdp.instance_key[:, None], np.arange(RUNS)), jax.jit(rollout)
    for start in (mdp.start, np.full(mdp.states, 1 / mdp.states)):
        tables, _ = tabulate(dataclasses.replace(mdp, start=start), np.float32)
        path = jax.device_get(play(jax.tree.map(lambda table: table[..., None], tables), policy, keys, np.int32(1)))
        assert_binomial(np.bincount(path.start, minlength=mdp.states), RUNS, start)

        counts = np.bincount(path.outcome.ravel(), minlength=tables.successor.size).reshape(tables.successor.shape)
        assert_binomial(
            counts, counts.sum(axis=-1, keepdims=True), padded(outcomes, outcomes.probability, width).clip(0, 1)
        )
        successors = padded(outcomes, outcomes.successor, width).ravel()[path.outcome]
        np.testing.assert_array_equal(
            path.outcome // (mdp.actions * width) % mdp.states, [path.start, *successors[:-1]]
        )
        pays = padded(outcomes, mdp.reward_range.rescale(outcomes.reward), width)
        if not path.tallies:
            np.testing.assert_allclose(tables.reward, pays, atol=1e-7)
        else:
            assert_binomial(
                np.bincount(path.outcome[path.tallies[0] > 0], minlength=counts.size), counts.ravel(), pays.ravel()
            )
    assert (counts.reshape(-1, *counts.shape[-3:]).sum(axis=(0, -1)) > 0).mean() > 0.9


def test_a_thousand_instances_are_distinct_and_each_is_what_its_seed_gives_alone():
    sample = envs.instances("garnet", 1000, states=8, seed=5)
    assert len({mdp.fingerprint for mdp in sample}) == len({mdp.label for mdp in sample}) == 1000
    assert sample[700].fingerprint == envs.garnet(8, seed=705).fingerprint


def test_a_long_map_gets_a_short_label_of_its_own():
    labels = {envs.gridworld("S" + "." * length + "\n" + "." * length + "G").label for length in (30, 31)}
    assert len(labels) == 2 and all(len(label) < 30 for label in labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envs.make("riverswim"), "did you mean 'river_swim'"),
        (lambda: envs.chain(length=3), "chain has no option 'length'"),
        (lambda: envs.instances("chain", 5), "chain has only one instance"),
        (lambda: envs.instances("garnet", 10**6, states=5000), "needs .* GB"),
        (lambda: envs.fork(chance=0.95), "lifts the probability 0.95 above 1"),
        (lambda: envs.contextual_bandit(gap=0.6, spread=0.5), "together they must be at most 1"),
        (lambda: envs.deep_sea(shuffle=False, seed=1), "only one instance"),
        (lambda: envs.gridworld(hole_reward=-1), "the map has no hole"),
    ],
)
def test_a_bad_request_is_refused_by_name(call, message):
    with pytest.raises(ej.InputError, match=message):
        call()

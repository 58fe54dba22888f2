"""An unsound plan, a number that does not fit or a setting of JAX's never gives a wrong number quietly."""

import random
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax import core
from euler_jax.agents import Proposal
from tests.models import Accountant, H, Simple, small, stochastic
from tests.support.faults import Spoilt, bandit, final

WIDTH = 10.0


class Unbounded(Spoilt):
    has_lower = has_upper = False


@pytest.mark.parametrize(
    "agent",
    [Spoilt(), Spoilt(tie_break="random"), Spoilt(tie_break="shared"), Spoilt(part="lower"), Spoilt(part="cap")],
    ids=lambda agent: agent.label,
)
def test_a_nan_is_refused_with_its_agent_seed_and_episode(simulate, agent):
    """Whichever of the two arms has it, and beside an agent that is sound."""
    sound = type(agent)(**agent.options | {"since": 100})
    for paying in (0.2, 0.8):
        spoilt = type(agent)(**agent.options | {"paying": paying})
        with pytest.raises(ej.InputError, match=r"^mine failed in episode 7 of seed 5 on bandit: .* NaN"):
            simulate({"sound": sound, "mine": spoilt}, bandit(), 20, [5])


def test_a_nan_is_refused_in_values_that_are_no_bounds(simulate):
    with pytest.raises(ej.InputError, match=r"episode 7 .* NaN"):
        simulate(Unbounded(tie_break="first"), bandit(), 20, 1)


def test_a_nan_is_refused_when_leaping(simulate):
    with pytest.raises(ej.InputError, match=r"episode 1,001 .* NaN"):
        simulate(Spoilt(since=1001, tie_break="shared"), bandit(), 10**6, 1, checkpoints=[1000, 10**6], leap=0.1)


@pytest.mark.slow
def test_a_nan_is_refused_in_a_learner_a_sweep_and_a_search(tmp_path, monkeypatch):
    learner = ej.Learner(Spoilt(since=3), 1, 2, 1, 10)
    learner.observe([[0, 0], [0, 0]], [[0], [1]], [[0.2], [0.8]])
    with pytest.raises(ej.InputError, match=r"episode 3 .* NaN"):
        learner.plan()
    with pytest.raises(ej.InputError, match=r"since=5.* NaN"):
        ej.tune(Spoilt(), bandit(), "since", [100, 5], episodes=20, seeds=1, tuning_seeds=1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "capless.py").write_text(
        "import euler_jax as ej\nclass Mine(ej.agents.Euler):\n    limits = lambda *_: (0, float('nan'))"
    )
    with pytest.raises(ej.InputError, match=r"episode 1 .* NaN"):
        ej.sweep.run(
            {"episodes": 20, "seeds": 1, "agents": [{"name": "capless:Mine"}], "envs": [{"name": "chain"}]}, "out"
        )
    assert not list(tmp_path.glob("out/shards/*"))


def turning(sound, unsound):
    """A general agent whose proposal is the first until episode 3, and then the second."""

    class Turning(ej.agents.GeneralAgent):
        def start(self, setting):
            return ()

        def plan(self, memory, setting, key):
            def choose(*both):
                return jnp.where(setting.episode < 3, *(jnp.asarray(each)[None, None] for each in both))

            return jax.tree.map(choose, Proposal(*sound), Proposal(*unsound), is_leaf=lambda x: isinstance(x, list))

        def update(self, memory, episode, setting):
            return memory

    return Turning()


@pytest.mark.parametrize(
    ("sound", "unsound", "told"),
    [
        ((1,), (2,), "actions from 0 to 1"),
        ((1,), (-1,), "actions from 0 to 1"),
        (([0.5, 0.5],), ([0.1, 0.1],), "sum to 1"),
        (([0.5, 0.5],), ([1.5, -0.5],), "negative"),
        (([0.5, 0.5],), ([np.nan, 1.0],), "NaN"),
        ((1, 1.0), (1, np.nan), "bound was NaN"),
    ],
)
@pytest.mark.slow
def test_a_proposal_that_is_no_plan_is_refused(sound, unsound, told):
    with pytest.raises(ej.InputError, match=f"turning failed in episode 3 of seed 0 on bandit: .*{told}"):
        ej.simulate(turning(sound, unsound), bandit(), 5, 1)


def test_an_exploration_rate_must_be_a_probability():
    class Percent(Simple):
        exploration: float = 0.1

    with pytest.raises(ej.InputError, match="percent's exploration is 10"):
        ej.simulate([Percent(), Percent(exploration=10)], bandit(), 5, 1)


@pytest.mark.parametrize("since", [1e-50, 1e50])
def test_an_option_that_float32_cannot_hold_is_refused_and_float64_takes_it(since):
    agents = [Spoilt(since=100), Spoilt(since=100, paying=since)]
    with pytest.raises(ej.InputError, match=r"paying is 1e.50, and float32"):
        ej.simulate(agents, bandit(), 5, 1)
    assert np.isfinite(ej.simulate(agents, bandit(), 5, 1, leap=0.1)["regret"]).all()


@pytest.mark.parametrize(
    "mdp",
    [
        bandit((0.2, 0.8, -1e15), reward_range=None),
        bandit((0.2, 0.8, -1e30), reward_range=None),
        bandit(reward_range=(-1e9, 1)),
        bandit(reward_range=(0, 1e40)),
    ],
)
def test_a_range_that_swamps_the_rewards_is_refused(mdp):
    with pytest.raises(ej.InputError, match=r"reward_range .* float32 cannot tell the rewards 0.2 and 0.8 apart"):
        ej.simulate(ej.agents.Euler(), mdp, 5, 1)


@pytest.mark.parametrize(
    ("mdp", "gap"),
    [
        (bandit(reward_range=(0, 1e9)), 0.6),
        (bandit((-1, -1e-17, 0), reward_range=None), 1),
        (bandit((0.5, 0.5 + 1e-9)), 1e-9),
        (bandit((1e8, 1e8 + 0.5), reward_range=(1e8, 1e8 + 1)), 0.5),
    ],
    ids=["small near 0", "dust", "a tiny gap", "an offset"],
)
def test_ranges_that_lose_nothing_are_taken(mdp, gap):
    """The first episode plays the first arm."""
    assert final(ej.simulate(ej.agents.Euler(), mdp, 1, 1)) == pytest.approx(gap, rel=1e-5)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.integers(-20, 20), st.integers(-1000, 1000))
@pytest.mark.slow
def test_shifting_and_scaling_the_rewards_scales_a_regret_that_is_never_negative(seed, power, shift):
    (P, R), scale = stochastic(seed), 2.0**power
    R, agent = np.round(R * 64) / 64, ej.agents.Euler(bonus_scale=0.01)
    moved = ej.MDP.from_arrays(P, (R + shift) * scale, H, reward_range=(shift * scale, (shift + 1) * scale))
    plain, other = ej.simulate(agent, [ej.MDP.from_arrays(P, R, H), moved], 50, 2)["regret"].values[0]
    assert (np.diff(plain, prepend=0) >= 0).all()
    assert_allclose(other, plain * scale, rtol=1e-12)


def test_a_changed_constant_or_method_is_read_again(simulate, monkeypatch):
    """A bonus of 0.1 pulls the worse arm once, and none at all never leaves it."""

    class Wide(Simple):
        def prepare(self, pair, setting):
            reward, bonus = super().prepare(pair, setting)
            return reward, WIDTH * bonus

    assert final(simulate(Wide(), bandit(), 100, 1)) > 10
    monkeypatch.setitem(globals(), "WIDTH", 0.1)
    assert final(simulate(Wide(), bandit(), 100, 1)) == pytest.approx(0.6)
    Wide.prepare = lambda self, pair, setting: (pair.mean_reward, 0 * pair.visits)
    assert final(simulate(Wide(), bandit(), 100, 1)) == pytest.approx(60)


@pytest.mark.slow
def test_a_general_agents_changed_table_is_read_again():
    table = np.zeros((1, 1), int)

    class Reading(Accountant):
        def plan(self, memory, setting, key):
            return Proposal(table)

    assert final(ej.simulate(Reading(), bandit(), 10, 1)) == pytest.approx(6)
    table = table + 1
    assert final(ej.simulate(Reading(), bandit(), 10, 1)) == 0


@pytest.mark.slow
def test_a_memory_that_starts_as_a_python_number_takes_the_type_of_its_update():
    """It plays the first arm until it has earned 1, which takes three pulls of 0.4."""

    class Saver(Accountant):
        def start(self, setting):
            return 0

        def plan(self, memory, setting, key):
            return Proposal(jnp.full((1, 1), memory > 1, int))

        def update(self, memory, episode, setting):
            return memory + episode.rewards.sum()

    assert final(ej.simulate(Saver(), bandit((0.4, 0.9)), 10, 1)) == pytest.approx(1.5)


def test_an_agent_without_bounds_has_no_record_of_keeping_them(simulate):
    result = simulate([ej.agents.EpsilonGreedy(), ej.agents.UCBVI()], bandit(), 10, 1).isel(instance=0, seed=0)
    assert_allclose(
        [result["violations"][:, -1], result["first_violation"], result["worst_violation"]], [[np.nan, 0]] * 3
    )


def with_bonus(bonus):
    class Mistaken(Simple):
        def prepare(self, pair, setting):
            return pair.mean_reward, bonus(pair.visits)

    return Mistaken()


class Bare(Accountant):
    def plan(self, memory, setting, key):
        return super().plan(memory, setting, key).policy


class Forgetful(Accountant):
    def update(self, memory, episode, setting):
        super().update(memory, episode, setting)


def learn_with(agent):
    learner = ej.Learner(agent, 1, 2, 1, 10)
    learner.observe([0, 0], [0], [0.2])
    learner.plan()


@pytest.mark.parametrize(
    "use", [lambda agent: ej.simulate(agent, bandit(), 5, 1), ej.check_agent, learn_with], ids=["run", "check", "learn"]
)
@pytest.mark.parametrize(
    ("agent", "cure"),
    [
        (Bare(), "return a Proposal"),
        (Forgetful(), "update turned a memory .* into None"),
        (with_bonus(lambda visits: 1 / np.maximum(visits, 1)), "use jax.numpy"),
        (with_bonus(lambda visits: 1 / visits if visits > 0 else 1), "use jnp.where"),
    ],
)
def test_an_ordinary_mistake_is_named(use, agent, cure):
    with pytest.raises(ej.InputError, match=cure):
        use(agent)


class Dice(Accountant):
    def plan(self, memory, setting, key):
        return Proposal(np.random.randint(2, size=(setting.horizon, setting.states)))


@pytest.mark.parametrize(
    "use",
    [
        lambda agent: ej.simulate(agent, bandit(), 5, 1),
        lambda agent: ej.simulate(agent, bandit(), 5, 1, backend="jax"),
        lambda agent: core.init(agent, core.Model.of(bandit()), 0, planned_episodes=5),
        learn_with,
    ],
    ids=["auto", "jax", "core", "learner"],
)
@pytest.mark.parametrize(
    "agent",
    [
        Dice(),
        with_bonus(lambda visits: visits + (random.random() < 1e-9)),
        with_bonus(lambda visits: visits + np.random.default_rng().random()),
    ],
    ids=["numpy", "a rare event", "its own generator"],
)
def test_an_agent_that_draws_on_the_host_is_refused(use, agent):
    with pytest.raises(ej.InputError, match=r"is not pure: it draws from numpy.random or random"):
        use(agent)


def test_a_seeded_constant_is_no_draw_even_while_another_thread_draws():
    done = threading.Event()

    def draw():
        while not done.is_set():
            time.sleep(0.001 * random.random())

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        learner = ej.Learner(with_bonus(lambda visits: visits + np.random.default_rng(0).random()), 1, 2, 1, 10)
    finally:
        done.set()
        thread.join()
    assert learner.plan().upper[0, 0] == np.random.default_rng(0).random()


CONFIGURED = """
import jax, numpy as np, euler_jax as ej
from tests.engine.test_faults import everything
np.savez("found.npz", *everything())
assert jax.config.jax_debug_nans and not jax.config.jax_threefry_partitionable
"""


def everything():
    agents = [ej.agents.UCBVI(bonus_scale=0.01), Accountant()]
    result = ej.simulate(agents, small(), 30, 2, record="all")
    learner = ej.Learner(Accountant(), 3, 2, H, 10)
    learner.observe([0, 1], [1], [0.5])
    on_jax = ej.simulate(agents[0], small(), 30, 2, backend="jax")
    return result["regret"].values, result["policy"].values, on_jax["upper"].values, learner.plan().policy


@pytest.mark.slow
def test_jaxs_global_settings_change_no_result_and_are_kept(python, tmp_path, pytestconfig):
    flags = {"DEBUG_NANS": "1", "DEBUG_INFS": "1", "DISABLE_JIT": "1", "ENABLE_X64": "1", "DEFAULT_PRNG_IMPL": "rbg"}
    flags |= {"THREEFRY_PARTITIONABLE": "0", "TRANSFER_GUARD": "disallow_explicit", "NUMPY_RANK_PROMOTION": "raise"}
    flags = {f"JAX_{name}": value for name, value in flags.items()}
    python(CONFIGURED, PYTHONPATH=str(pytestconfig.rootpath), JAX_NUMPY_DTYPE_PROMOTION="strict", **flags)
    for found, expected in zip(np.load(tmp_path / "found.npz").values(), everything(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_settings_of_the_callers_thread_are_kept_and_change_nothing(simulate):
    agent = ej.agents.Euler(bonus_scale=0.002)
    expected = simulate(agent, small(), 30, 2)
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        xr.testing.assert_identical(simulate(agent, small(), 30, 2), expected)
        assert jnp.zeros(1).dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32

"""The cuda backend on emulated cards, against the CPU kernel."""

import functools
import gc
import re
import signal

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import agents
from euler_jax.compiler.targets import ptx, team
from euler_jax.engine.cuda import engine
from tests.engine.cuda.emulator import Driver, cards
from tests.engine.fused.test_agreement import AGENTS, WIDE, Sharing, ragged
from tests.engine.test_faults import Spoilt, bandit
from tests.models import Accountant, Simple

EULER = AGENTS[0]


def numbers(result):
    return result.reset_coords(drop=True).drop_attrs()


def run(agent=EULER, mdps=None, episodes=40, seeds=3, *, backend="cuda", **options):
    options = {"checkpoints": [episodes // 4, episodes]} | options
    return ej.simulate(agent, mdps or ragged(), episodes, seeds, backend=backend, **options)


def assert_has_the_cpus_bits(*arguments, machine=None, **options):
    """With its threads in either order. Gives the last launch."""
    expected = run(*arguments, backend="fused", **options)
    assert len(np.unique(expected["regret"][..., -1])) > 1
    for backwards in (False, True):
        with cards(backwards=backwards, **machine or {}) as driver:
            xr.testing.assert_equal(numbers(run(*arguments, **options)), numbers(expected))
    return driver.launches[-1]


@pytest.mark.parametrize("agent", [AGENTS[index] for index in (0, 2, 3, 5, 6, 7, 8, 10, 11)], ids=lambda a: a.label)
@pytest.mark.slow
def test_every_kind_of_agent_has_the_cpus_bits(agent):
    """The CPU's kernels for these are those of the test of agreement with JAX."""
    launch = assert_has_the_cpus_bits(agent, seeds=20, record="all")
    assert launch.threads == 32 * 5


@pytest.mark.parametrize(
    ("mdps", "seeds"),
    [
        ([ragged(seed, reward_noise="bernoulli", reward_range=(-1, 2)) for seed in range(15)], 3),
        ([ragged(seed, start=None, start_sequence=[4, 0, 2, 2, 1][: 3 + seed % 2]) for seed in range(3)], 2),
        (ragged(**WIDE), 3),
        (ej.MDP.from_arrays(np.ones((1, 3, 1)), [[0.4, 0.5, 0.6]], 2, reward_noise="bernoulli"), 8),
    ],
    ids=["many instances", "start sequences", "long lists", "one state"],
)
@pytest.mark.slow
def test_every_kind_of_model_has_the_cpus_bits(mdps, seeds):
    assert_has_the_cpus_bits([EULER, agents.Euler(bonus_scale=0.003)], mdps, seeds=seeds)


def test_more_states_than_threads_have_the_cpus_bits(monkeypatch):
    monkeypatch.setattr(ptx, "_MOST_THREADS", 3)
    launch = assert_has_the_cpus_bits(machine={"room": 2**16})  # a room for which no kernel has been written yet
    assert (launch.threads, launch.blocks) == (3, 32)


def test_a_block_shrinks_to_fit_shared_memory_and_then_uses_global_memory():
    whole = assert_has_the_cpus_bits()
    half = assert_has_the_cpus_bits(machine={"room": whole.shared - 1})
    assert (half.blocks, half.threads) == (2 * whole.blocks, whole.threads // 2) and half.shared < whole.shared
    none = assert_has_the_cpus_bits(machine={"room": 100}, seeds=40)
    assert (none.blocks, none.threads, none.shared) == (2, whole.threads, 0)


@pytest.mark.parametrize(
    ("agent", "mdps"),
    [
        (agents.Euler(bonus_scale=0.1), [ragged(seed, reward_noise="bernoulli") for seed in range(3)]),
        (AGENTS[11], None),
    ],
    ids=["euler", "random policy"],
)
@pytest.mark.slow
def test_leaping_plays_the_cpus_leaps(agent, mdps):
    """The card has its own exp, whose last bit decides a draw about once in 10^15."""
    options = {"episodes": 10**7, "checkpoints": 10 ** np.arange(8), "leap": 0.3}
    expected = run(agent, mdps, backend="fused", **options)
    with cards():
        xr.testing.assert_equal(numbers(run(agent, mdps, **options)), numbers(expected))


def test_a_users_formula_with_library_functions_agrees_to_rounding():
    class Smooth(Sharing):
        def prepare(self, pair, setting):
            reward, bonus = super().prepare(pair, setting)
            return reward, 0.1 * bonus * jnp.tanh(1 + jnp.exp(-pair.visits))

    expected = run(Smooth(), backend="fused")
    with cards():
        xr.testing.assert_allclose(numbers(run(Smooth())), numbers(expected), rtol=1e-5)


@pytest.mark.parametrize("later", [0, 2, 3], ids=["a step", "the draws", "the episode"])
def test_a_removed_barrier_is_noticed(later):
    """The barrier that ends a step is the first after the last square root. Junk that is read is NaN."""

    def edit(source):
        before, root, after = source.rpartition("@llvm.sqrt")
        parts = after.split(team.BARRIER)
        return before + root + team.BARRIER.join(parts[: later + 1]) + team.BARRIER.join(parts[later + 1 :])

    with pytest.raises((AssertionError, ej.InputError), match=r"Differing data variables|was NaN"):
        assert_has_the_cpus_bits(machine={"edit": edit, "proved": False})
    with cards(edit=edit, backwards=later == 3), pytest.raises(ej.InputError, match="other numbers than the CPU"):
        run()


def test_a_card_that_gives_other_bits_is_refused_by_name():
    """Its compiler rounds each product before the sum."""

    def unfused(source):
        pattern = r"(%\w+) = call float @llvm.fmuladd\(float (\S+), float (\S+), float (\S+)\)"
        return re.sub(pattern, r"\1.product = fmul float \2, \3\n\1 = fadd float \1.product, \4", source)

    with (
        cards(edit=unfused),
        pytest.raises(ej.InputError, match=r"other numbers .* emulated card with CUDA driver 13.2"),
    ):
        run(agents.Euler(), episodes=4)


def test_a_kernel_is_proved_once_on_each_card():
    with cards(2) as driver:
        counts = [len(run(seeds=64, episodes=1, checkpoints=[1]) and driver.launches) for _ in range(2)]
    assert counts == [2 + 2, 2 + 2 + 2] and len(driver.modules) == 2


def test_any_number_of_cards_and_batches_gives_the_same_bits(monkeypatch):
    mdps, options = [ragged(seed) for seed in range(7)], {"seeds": 30, "episodes": 12}
    expected = numbers(run(EULER, mdps, backend="fused", **options))
    with cards(3) as driver:
        result = run(EULER, mdps, **options)
        assert {launch.card for launch in driver.launches} == {0, 1, 2}
        monkeypatch.setattr(engine, "_MOST_RUNS", 32)
        driver.launches.clear()
        in_batches = run(EULER, mdps, workers=2, **options)
        assert {(launch.card, launch.blocks) for launch in driver.launches} == {(0, 1), (1, 1)}
    for found in (result, in_batches):
        xr.testing.assert_equal(numbers(found), expected)
    assert (result.attrs["backend"], result.attrs["device"]) == ("cuda", "emulated card")


def test_tables_go_to_the_card_once_and_the_state_stays_there_until_it_is_freed():
    """The gaps of this model take 96 kB, and one run's counts 192 bytes."""
    mdp, gaps = ej.envs.garnet(12, 2, 2, 1000), 4 * 1000 * 12 * 2
    with cards(proved=False) as driver:
        held = len(Driver.memory)
        run(EULER, mdp, 2, 96, checkpoints=[1, 2])
        assert len(driver.launches) == 2 and gaps < driver.copied["to"] < 2.2 * gaps
        assert driver.copied["from"] == 2 * 96 * 4 * (2 + 4 * 8)  # each call's failures, and its four readings
        gc.collect()
        assert len(Driver.memory) <= held


def test_a_sweep_stops_at_ctrl_c_and_goes_on_to_the_cpus_bits(tmp_path):
    model = {"name": "garnet", "states": 3, "actions": 2, "branching": 2, "horizon": 4}
    spec = {"episodes": 3000, "seeds": 5, "agents": [{"name": "euler", "bonus_scale": 0.01}], "envs": [model]}
    sweep = functools.partial(ej.sweep.run, spec | {"backend": "cuda"}, tmp_path / "card")
    with cards():
        with pytest.raises(KeyboardInterrupt):
            sweep(progress=lambda now: 0 < now.fraction < 1 and signal.raise_signal(signal.SIGINT))
        assert ej.sweep.status(tmp_path / "card").snapshots == 1
        assert sweep(progress=False).complete
    ej.sweep.run(spec, tmp_path / "laptop", progress=False)
    xr.testing.assert_equal(*(numbers(ej.load(tmp_path / name)) for name in ("card", "laptop")))


def test_a_nan_on_a_card_is_refused():
    mdp = ej.MDP.from_arrays([[[0, 1], [1, 0]]] * 2, [[0.2, 0.4], [0.8, 0.6]], 3, name="two", layout="SAS")
    with cards(), pytest.raises(ej.InputError, match=r"episode 7 of seed 0 on two: .* NaN"):
        run(Spoilt(), mdp)


@pytest.mark.parametrize(
    ("machine", "agent", "told"),
    [
        ({}, Accountant(), "the cuda backend cannot run accountant: it is for count-based agents"),
        ({"capability": (7, 0)}, Simple(), "needs compute capability 7.5, and the emulated card has 7.0"),
        ({"free": 100}, Simple(), "out of memory; .* XLA_PYTHON_CLIENT_PREALLOCATE=false"),
    ],
)
def test_what_a_card_cannot_do_is_named(machine, agent, told):
    with cards(**machine), pytest.raises(ej.InputError, match=told):
        run(agent, bandit())


def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(ej.InputError, match="it is for NVIDIA GPUs, and JAX's default device is a CPU"):
        run()

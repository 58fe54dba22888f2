"""The cuda backend on emulated cards, against the CPU kernel."""

import functools
import gc
import re
import signal
import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import agents, compiler
from euler_jax.compiler import cpu, ptx, team
from euler_jax.engine import cuda
from euler_jax.runtime import runner
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions
from tests.models import Accountant, Dithering, Simple
from tests.support import planning
from tests.support.agents import brisk
from tests.support.cards import EULER, Driver, assert_has_the_cpus_bits, cards, numbers, run, uneven

MANY = 256  # runs, from which "auto" takes a card


class Smooth(Simple):
    """Uses functions that a card computes in its own way."""

    def prepare(self, pair, setting):
        reward, bonus = super().prepare(pair, setting)
        return reward, 0.1 * bonus * jnp.tanh(1 + jnp.exp(-pair.visits))


def ring(seed=0, **options):
    """A ragged model: 40 states in a ring, with one pair that leads everywhere."""
    rng = np.random.default_rng(seed)
    P = np.stack([np.roll(np.eye(40), shift, axis=1) for shift in (1, -1)], axis=1)
    P[seed, 0] = rng.dirichlet(np.ones(40))
    return ej.MDP.from_arrays(P, rng.random((40, 2)), horizon=4, start=0, **options)


@pytest.mark.parametrize(
    "agent",
    [
        *map(brisk, ("euler", "ucrl2", "rlsvi", "epsilon_greedy", "mvp", "bpi_ucbvi")),
        agents.Euler(bonus_scale=0.01, tie_break="random", interval="hoeffding", known_rewards=True),
        Dithering(per_step=True),
    ],
    ids=lambda agent: agent.label,
)
@pytest.mark.slow
def test_every_kind_of_agent_has_the_cpus_bits(agent):
    launch = assert_has_the_cpus_bits(agent, seeds=20, record="all")
    assert launch.threads % 5 == 0


MODELS = {
    "many instances": lambda: [uneven(seed, reward_noise="bernoulli", reward_range=(-1, 2)) for seed in range(15)],
    "start sequences": lambda: [
        uneven(seed, start=None, start_sequence=[4, 0, 2, 2, 1][: 3 + seed % 2]) for seed in range(3)
    ],
    "long lists": lambda: uneven(states=11, actions=10),
    "one state": lambda: ej.MDP.from_arrays(np.ones((1, 3, 1)), [[0.4, 0.5, 0.6]], 2, reward_noise="bernoulli"),
    "discounted": lambda: [
        uneven(seed, discount=0.9, terminal_reward=np.arange(5) / (3 + seed), reward_noise="gaussian", reward_sd=0.1)
        for seed in range(3)
    ],
    "ragged": lambda: [ring(seed, reward_noise="bernoulli") for seed in range(2)],
    "unreachable states": lambda: [ej.envs.garnet(12, 2, 2, 4, seed=seed) for seed in range(4)],
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow
def test_every_kind_of_model_has_the_cpus_bits(kind):
    mdps, record = MODELS[kind], "all" if kind in ("discounted", "ragged") else ()
    assert_has_the_cpus_bits([EULER, agents.Euler(bonus_scale=0.003)], mdps(), seeds=4, record=record)


@pytest.mark.parametrize(("agent", "leap"), [(EULER, 0.3), (planning.Thorough(), None)], ids=["leaping", "carried"])
@pytest.mark.slow
def test_runs_stop_as_on_the_cpu(agent, leap):
    options = {"episodes": 200, "seeds": 8}
    options |= {"record": ["certificate", "simple_regret"], "leap": leap, "checkpoints": [5, 50, 100, 200]}
    mdp = planning.discounted()
    stop_at = run(agent, mdp, backend="fused", **options)["certificate"].sel(episode=100).median().item()
    stopped_at = run(agent, mdp, backend="fused", stop_at=stop_at, **options)["stopped_at"]
    assert len(np.unique(stopped_at)) > 2
    assert_has_the_cpus_bits(agent, mdp, stop_at=stop_at, epsilons=[2 * stop_at], **options)


@pytest.mark.slow
def test_more_states_than_threads_have_the_cpus_bits(monkeypatch):
    monkeypatch.setattr(ptx, "_MAX_THREADS", 3)
    launch = assert_has_the_cpus_bits(machine={"room": 2**16})  # a room for which no kernel has been written yet
    assert (launch.threads, launch.blocks) == (3, 32)


@pytest.mark.slow
def test_a_block_shrinks_to_fit_shared_memory_and_then_uses_global_memory():
    whole = assert_has_the_cpus_bits()
    half = assert_has_the_cpus_bits(machine={"room": whole.shared - 1})
    assert (half.blocks, half.threads) == (2 * whole.blocks, whole.threads // 2) and half.shared < whole.shared
    none = assert_has_the_cpus_bits(machine={"room": 100}, seeds=40)
    assert (none.blocks, none.threads, none.shared) == (2, whole.threads, 0)


@pytest.mark.parametrize(
    ("agent", "mdps"),
    [
        (agents.Euler(bonus_scale=0.1), [uneven(seed, reward_noise="bernoulli") for seed in range(3)]),
        (EULER, [ring(seed, discount=0.9) for seed in range(2)]),
    ],
    ids=["euler", "ragged and discounted"],
)
@pytest.mark.slow
def test_leaping_plays_the_cpus_leaps(agent, mdps):
    options = {"episodes": 10**7, "checkpoints": 10 ** np.arange(8), "leap": 0.3}
    expected = run(agent, mdps, backend="fused", **options)
    with cards():
        xr.testing.assert_equal(numbers(run(agent, mdps, **options)), numbers(expected))


@pytest.mark.slow
@pytest.mark.parametrize("agent", [Smooth(), brisk("kl_ucrl")], ids=lambda agent: agent.label)
def test_a_formula_with_library_functions_has_the_cpus_bits(agent):
    assert_has_the_cpus_bits(agent)


@pytest.mark.slow
def test_a_removed_barrier_is_noticed():
    """The barrier that ends a step is the first after the last square root. Junk that is read is NaN."""

    def edit(source):
        before, root, after = source.rpartition("@llvm.sqrt")
        return before + root + after.replace(team.BARRIER, "", 1)

    with pytest.raises((AssertionError, ej.InputError), match=r"Differing data variables|was NaN"):
        assert_has_the_cpus_bits(machine={"edit": edit, "proved": False})
    with cards(edit=edit), pytest.raises(ej.InputError, match="other numbers than the CPU"):
        run()


@pytest.mark.slow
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


def test_a_kernel_is_checked_once_on_each_card():
    with cards(2) as driver:
        for _ in range(3):
            run(seeds=64, episodes=1, checkpoints=[1])
    assert len(driver.launches) == 2 + 3 * 2 and len(driver.modules) == 2


def test_any_number_of_cards_and_batches_gives_the_same_bits(monkeypatch):
    mdps, options = [uneven(seed) for seed in range(7)], {"seeds": 30, "episodes": 12}
    expected = numbers(run(EULER, mdps, backend="fused", **options))
    with cards(3) as driver:
        result = run(EULER, mdps, **options)
        assert {launch.card for launch in driver.launches} == {0, 1, 2}
        monkeypatch.setattr(cuda, "_MOST_RUNS", 32)
        driver.launches.clear()
        in_batches = run(EULER, mdps, workers=2, **options)
        assert {(launch.card, launch.blocks) for launch in driver.launches} == {(0, 1), (1, 1)}
    for found in (result, in_batches):
        xr.testing.assert_equal(numbers(found), expected)
    assert (result.attrs["backend"], result.attrs["device"]) == ("cuda", "emulated card")


@pytest.mark.slow
def test_tables_go_to_the_card_once_and_the_state_stays_there_until_it_is_freed():
    """For each step and state there are two gaps, V* and a flag: 192 kB in all. One run's counts take 192 bytes."""
    mdp, tables = ej.envs.garnet(12, 2, 2, 1000), 4 * 1000 * 12 * 4
    with cards(proved=False) as driver:
        held = len(Driver.memory)
        run(EULER, mdp, 2, 96, checkpoints=[1, 2])
        assert len(driver.launches) == 2 and tables < driver.copied["to"] < 1.3 * tables
        assert driver.copied["from"] == 2 * 96 * 4 * (2 + 8)  # each call's failures, and its one reading
        gc.collect()
        assert len(Driver.memory) <= held


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_nan_on_a_card_is_refused_and_is_no_reason_to_fall_back():
    class Spoilt(Simple):
        def prepare(self, pair, setting):
            reward, bonus = super().prepare(pair, setting)
            return reward, jnp.where(setting.episode >= 30, jnp.nan, bonus)

    with cards(), pytest.raises(ej.InputError, match=r"episode 30 of seed 0 on .* NaN"):
        run(Spoilt(), seeds=MANY, backend="auto")


@pytest.mark.parametrize(
    ("machine", "agent", "told"),
    [
        ({}, Accountant(), "the cuda backend cannot run accountant: it is for count-based agents"),
        ({"capability": (7, 0)}, EULER, "needs compute capability 7.5, and the emulated card has 7.0"),
        ({"free": 100}, EULER, "out of memory; .* XLA_PYTHON_CLIENT_PREALLOCATE=false"),
    ],
)
def test_what_a_card_cannot_do_is_named(machine, agent, told):
    with cards(**machine), pytest.raises(ej.InputError, match=told):
        run(agent)


def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(ej.InputError, match="it is for NVIDIA GPUs, and JAX's default device is a CPU"):
        run()


@pytest.mark.parametrize(
    ("agent", "seeds", "options", "has_fma", "expected"),
    [
        (EULER, MANY, {}, True, "cuda"),
        (EULER, MANY - 1, {}, True, "fused"),
        (EULER, 1, {"leap": 0.1}, True, "fused"),
        (Smooth(), 1, {}, True, "fused"),
        (EULER, 1, {}, False, "cuda"),
        (Accountant(), MANY, {}, True, "jax"),
    ],
)
def test_the_size_of_a_job_decides_only_between_kernels_that_have_the_same_bits(
    agent, seeds, options, has_fma, expected, monkeypatch
):
    monkeypatch.setattr(cpu, "has_fma", lambda: has_fma)
    job = Job({"agent": agent}, Instances.of(uneven()), np.arange(seeds), RunOptions.checked(9, **options), "gpu")
    assert job.groups[0].backend.name == expected


def test_the_result_names_what_ran():
    with cards(2) as driver, warnings.catch_warnings(action="error"):
        small, by_name = run(backend="auto"), run(backend="fused", seeds=MANY, episodes=8, workers=3)
        assert not driver.launches
        large = run(backend="auto", seeds=MANY, episodes=8)
    for result, backend, device in (small, "fused", "cpu"), (by_name, "fused", "cpu"), (large, "cuda", "emulated card"):
        assert (result["backend"].item(), result.attrs["backend"], result.attrs["device"]) == (backend, backend, device)
    xr.testing.assert_equal(numbers(large), numbers(by_name))


def assert_falls_back(told, backend="fused", **options):
    options = {"seeds": MANY, "episodes": 8, "checkpoints": range(1, 9)} | options
    with pytest.warns(ej.BackendWarning, match=f"the CPU kernel takes over .* {told}") as caught:
        result = run(backend="auto", **options)
    assert len(caught) == 1 and result.attrs["backend"] == result["backend"].item() == backend
    xr.testing.assert_equal(numbers(result), numbers(run(backend="fused", **options)))


@pytest.mark.parametrize(
    ("machine", "told"),
    [
        ({"free": 100}, "out of memory"),
        ({"capability": (7, 0)}, "compute capability"),
        ({"edit": lambda source: source.replace("fdiv", "fmul")}, "other numbers than the CPU"),
    ],
)
def test_a_card_that_cannot_be_used_leaves_the_job_to_the_cpu_after_one_warning(machine, told):
    with cards(2, **machine):
        assert_falls_back(told)


def test_missing_bindings_leave_the_job_to_the_cpu(monkeypatch):
    with cards():
        monkeypatch.setitem(sys.modules, "cuda.bindings", None)
        monkeypatch.delitem(sys.modules, "euler_jax.compiler.cuda")
        monkeypatch.delattr(compiler, "cuda")
        assert_falls_back("needs cuda-bindings")


@pytest.mark.parametrize(("seconds_between_copies", "backend"), [(60, "fused"), (-1, "cuda, fused")])
def test_a_card_that_fails_in_mid_run_loses_nothing(seconds_between_copies, backend, monkeypatch):
    """The CPU goes on from the host's last copy of the state, which it divides into batches of its own."""
    monkeypatch.setattr(runner, "_SECONDS_BETWEEN_COPIES", seconds_between_copies)
    monkeypatch.setattr(runner, "paced", lambda *_, **__: 2)
    monkeypatch.setattr("euler_jax.engine.fused.engine._BATCH_BYTES", 1)
    with cards() as driver:
        driver.fails_at = 4
        assert_falls_back("CUDA_ERROR_LAUNCH_FAILED", backend)
        assert len(driver.launches) == 4


@pytest.mark.slow
def test_a_host_without_fused_multiply_adds_does_not_blame_a_sound_card(python):
    code = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from euler_jax.compiler import cpu
from tests.support.cards import cards, run

triple = cpu._processor()[0]
cpu._processor = lambda: (triple, "ivybridge", "")
assert not triple.startswith("x86") or not cpu.has_fma()
with cards(edit=lambda source: source.replace("@llvm.fmuladd", "@llvm.fma")):
    print(run().attrs["backend"] if triple.startswith("x86") else "cuda")
"""
    assert python(code).strip() == "cuda"

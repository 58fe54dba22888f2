"""A sweep that is stopped, killed or run twice at once ends with the same bits."""

import os
import random
import signal
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax.engine.devices import Machine
from euler_jax.runtime.options import RunOptions
from euler_jax.sweep.execute.shards import Order, Shard
from euler_jax.sweep.store import sealing
from euler_jax.sweep.store.boxes import Box
from tests.models import Accountant
from tests.sweep.specs import (
    GREEDY,
    assert_holds,
    garnet,
    greedy,
    long_spec,
    run,
    shards,
    snapshots,
    start,
    undisturbed,
    wait_for,
    write,
)

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


class Hoarder(Accountant):
    """Its memory has types that NumPy's files lack."""

    def start(self, setting):
        return super().start(setting), jax.random.key(0), jnp.ones((), jnp.bfloat16)

    def plan(self, memory, setting, key):
        proposal = super().plan(memory[0], setting, memory[1])
        return proposal._replace(lower=proposal.lower * memory[2].astype(jnp.float32))

    def update(self, memory, episode, setting):
        return super().update(memory[0], episode, setting), jax.random.split(memory[1])[0], -memory[2]


def snapshot_once(given, folder):
    """Stop a sweep part of the way through its first shard, as Ctrl-C does."""
    with pytest.raises(KeyboardInterrupt):
        run(given, folder, workers=1, progress=lambda now: now.fraction and signal.raise_signal(signal.SIGINT))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return next(iter(snapshots(folder)))


@pytest.mark.parametrize(
    ("agent", "backend", "leap", "record"),
    [
        (greedy(), "jax", None, ()),
        (greedy(), "fused", None, "all"),
        (greedy(), "fused", 0.2, ()),
        (Hoarder(), "jax", None, ()),
        (ej.agents.RandQL(copies=2), "fused", None, ()),
    ],
)
@pytest.mark.slow
def test_a_shard_that_is_saved_and_restored_after_every_call_ends_the_same(agent, backend, leap, record):
    settings, machine = RunOptions.checked(12, [1, 5, 12], None, record, leap, backend), Machine.local(1)
    seal = sealing.Seal(settings="", box=Box((), (), ((0, 130),)), backend=backend)
    order = Order(seal, settings, {"it": agent}, {"there": garnet()})
    shard, calls = Shard(order, machine), 0
    while not shard.finished:
        shard.run(*next(shard.batches()), wanted=lambda: False)
        saved, shard, calls = b"".join(shard.snapshot_file()), Shard(order, machine), calls + 1
        assert shard.resume(saved)
    options = {"checkpoints": [1, 5, 12], "record": record, "leap": leap, "backend": backend}
    xr.testing.assert_identical(shard.simulation.result(), ej.simulate(order.agents, order.mdps, 12, 130, **options))
    assert calls >= 4


def test_a_snapshot_is_used_even_after_the_spec_has_grown(tmp_path):
    """Proof that the work is not done again: a number planted in the snapshot comes out in the result."""
    path = snapshot_once(long_spec(), tmp_path)
    assert ej.sweep.status(tmp_path).snapshots == 1
    seal, content = sealing.unseal(path.read_bytes(), path)
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    arrays["recorded regret"][0, 0, 0, 0] = -7
    np.savez(path, **arrays)
    path.write_bytes((content := path.read_bytes()) + seal.after(content))

    run(long_spec() | {"runs_per_shard": 100, "agents": [GREEDY | {"label": "renamed"}]}, tmp_path)
    regret, expected = ej.load(tmp_path)["regret"].values.ravel(), undisturbed()["regret"].values.ravel()
    assert np.flatnonzero(regret != expected).size == 1 and -7 in regret and not snapshots(tmp_path)


@pytest.mark.parametrize("fault", ["is damaged", "is from other devices or libraries"])
def test_a_snapshot_that_cannot_serve_is_named_and_its_shard_starts_again(tmp_path, caplog, fault):
    path = snapshot_once(one_shard := long_spec() | {"seeds": 16}, tmp_path)
    seal, content = sealing.unseal(path.read_bytes(), path)
    other = seal.model_copy(update={"device": "another"})
    path.write_bytes(
        bytes(content[1:]) + seal.after(content) if "damaged" in fault else bytes(content) + other.after(content)
    )
    run(one_shard, tmp_path)
    assert f"{path} {fault}" in caplog.text
    assert_holds(tmp_path, undisturbed().isel(seed=slice(16)))


@posix
def test_sigterm_saves_and_sigkill_at_random_moments_loses_no_bit(tmp_path):
    out = tmp_path / "out"
    command = "sweep", write(tmp_path / "spec.toml", long_spec()), "--out", out, "--workers", 1
    with start(*command) as process:  # too soon for a timed snapshot
        wait_for(lambda: shards(out), process)
        process.terminate()
        assert "Stopped, with the work saved" in process.communicate(timeout=300)[0] and process.returncode == 143
    assert snapshots(out) and not ej.sweep.status(out).complete

    moments = []
    for _ in range(2):
        before = snapshots(out) | shards(out)
        with start(*command, "--save-every", 0.1) as process:
            wait_for(lambda before=before: snapshots(out) | shards(out) != before, process)
            moments.append(random.uniform(0, 0.1))
            time.sleep(moments[-1])
            process.kill()
        status = ej.sweep.status(out)
        assert not status.damaged and not status.complete, moments
    run(long_spec(), out)
    assert_holds(out, undisturbed())
    assert not snapshots(out)


def test_two_processes_on_one_folder_do_no_harm(tmp_path):
    out = tmp_path / "out"
    with start(
        "sweep", write(tmp_path / "spec.toml", long_spec()), "--out", out, "--save-every", 0.1, "--workers", 1
    ) as other:
        wait_for((out / "sweep.json").exists, other)
        assert run(long_spec(), out, save_every=0.1, workers=1).complete
        assert "is complete" in other.communicate(timeout=300)[0] and other.returncode == 0
    assert_holds(out, undisturbed())
    assert len(list(out.glob("shards/*"))) == 3

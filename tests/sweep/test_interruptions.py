"""A sweep that is stopped, killed or run twice at once ends with the same bits."""

import os
import random
import signal
import time

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax.sweep.store import split_file
from tests.support.sweeps import (
    GREEDY,
    assert_holds,
    long_spec,
    plant,
    run,
    shards,
    snapshots,
    spec,
    start,
    undisturbed,
    wait_for,
    write,
)

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def snapshot_once(given, folder):
    """Stop a sweep part of the way through its first shard, as Ctrl-C does."""
    with pytest.raises(KeyboardInterrupt):
        run(given, folder, workers=1, progress=lambda now: now.fraction and signal.raise_signal(signal.SIGINT))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return next(iter(snapshots(folder)))


@pytest.mark.slow
def test_a_general_agents_memory_of_any_type_survives_a_stop(tmp_path):
    given = spec(agents=[{"name": "tests.support.hoarder:Hoarder"}], episodes=10, planned_episodes=30)
    run(given, tmp_path / "resumed")
    plant(next(tmp_path.glob("resumed/final_states/*")), -7)
    for name in ("resumed", "afresh"):
        run(given | {"episodes": 30}, tmp_path / name)
    resumed, afresh = (ej.load(tmp_path / name) for name in ("resumed", "afresh"))
    assert resumed["regret"].min() == -7
    xr.testing.assert_identical(resumed.drop_vars("regret"), afresh.drop_vars("regret"))


@pytest.mark.slow
def test_a_snapshot_is_used_even_after_the_spec_has_grown(tmp_path):
    """Proof that the work is not done again: a number planted in the snapshot comes out in the result."""
    path = snapshot_once(long_spec(), tmp_path)
    assert ej.sweep.status(tmp_path).snapshots == 1
    plant(path, -7)

    run(long_spec() | {"runs_per_shard": 100, "agents": [GREEDY | {"label": "renamed"}]}, tmp_path)
    regret, expected = ej.load(tmp_path)["regret"].values.ravel(), undisturbed()["regret"].values.ravel()
    assert np.flatnonzero(regret != expected).size == 1 and -7 in regret and not snapshots(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["is damaged", "was saved with other libraries"])
def test_a_snapshot_that_cannot_serve_is_named_and_its_shard_starts_again(tmp_path, caplog, fault):
    path = snapshot_once(one_shard := long_spec() | {"seeds": 16}, tmp_path)
    footer, content = split_file(path.read_bytes())
    other = footer.model_copy(update={"versions": footer.versions | {"jax": "0.1"}})
    path.write_bytes(path.read_bytes()[1:] if "damaged" in fault else other.appended_to(content))
    run(one_shard, tmp_path)
    assert path.stem in caplog.text and fault in caplog.text
    assert_holds(tmp_path, undisturbed().isel(seed=slice(16)))


@posix
@pytest.mark.slow
def test_sigterm_saves_and_sigkill_at_random_moments_loses_no_bit(tmp_path):
    for attempt in range(3):  # a signal that comes just as a shard ends leaves no unfinished runs to save
        out = tmp_path / f"out-{attempt}"
        command = "sweep", write(tmp_path / "spec.toml", long_spec()), "--out", out, "--workers", 1
        with start(*command) as process:  # too soon for a timed snapshot
            wait_for(lambda out=out: shards(out), process)
            process.terminate()
            assert "Stopped, with the work saved" in process.communicate(timeout=300)[0] and process.returncode == 143
        if snapshots(out):
            break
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


@pytest.mark.slow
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

"""A real Dask scheduler and two workers, on loopback."""

import functools
import itertools
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import distributed
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import results
from euler_jax.sweep import cluster
from euler_jax.sweep.builders import importable
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.spec import read
from tests.support.sweeps import (
    assert_holds,
    garnet,
    greedy,
    long_spec,
    plant,
    run,
    snapshots,
    spec,
    undisturbed,
    wait_for,
    write,
    write_fragile_agent,
)

pytestmark = pytest.mark.slow
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A client and the workers' processes. They work in a folder of their own."""
    home = tmp_path_factory.mktemp("cluster")
    contact = home / "scheduler.json"
    with ExitStack() as stack:

        def launch(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", contact]
            process = stack.enter_context(subprocess.Popen(command, cwd=home))
            stack.callback(process.kill)
            return process

        scheduler = launch("scheduler", "--port", "0")
        workers = [launch("worker", "--nthreads", "1", "--no-nanny", "--local-directory", home) for _ in range(2)]
        wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"), scheduler)
        client = stack.enter_context(
            distributed.Client(json.loads(contact.read_text())["address"], set_as_default=False)
        )
        client.wait_for_workers(2, timeout=300)
        yield client, workers


def test_workers_that_cannot_use_each_others_snapshots_still_finish(dask, tmp_path, monkeypatch, caplog):
    """One claims another version of JAX, and the two are made to take turns."""
    client, _ = dask
    submit, turns = client.submit, itertools.cycle(workers := sorted(client.nthreads()))

    def claim(version):
        ej.results.versions()["jax"] = version

    def in_turn(function, workers=None, allow_other_workers=None, **options):
        return submit(function, workers=[next(turns)], **options)

    monkeypatch.setattr(client, "submit", in_turn)
    client.run(claim, "2099.1", workers=workers[:1])
    try:
        assert run(long_spec() | {"seeds": 16}, tmp_path, scheduler=client, save_every=0.1).complete
    finally:
        client.run(claim, results.versions()["jax"])
    assert caplog.text.count("starts again") == 1
    xr.testing.assert_equal(ej.load(tmp_path), undisturbed().isel(seed=slice(16)))


def test_a_sweep_is_lengthened_from_its_final_states(dask, tmp_path):
    run(spec(episodes=10, planned_episodes=30), tmp_path, scheduler=dask[0])
    plant(next(tmp_path.glob("final_states/*")), -7)
    run(spec(), tmp_path, scheduler=dask[0])
    regret = ej.load(tmp_path)["regret"].values
    assert regret[regret != ej.simulate(greedy(), garnet(), 30, 6)["regret"].values].tolist() == [-7]


def test_one_agent_that_fails_does_not_stop_the_others(dask, tmp_path):
    write_fragile_agent(tmp_path)
    given = spec(agents=[{"name": "my_agents:Fragile", "limit": [10, 1e9]}], runs_per_shard=12)
    with pytest.raises(ej.InputError, match=r"went on without fragile\(limit=10.0\), .*6 of 12 runs"):
        run(write(tmp_path / "spec.toml", given), tmp_path / "out", scheduler=dask[0])


def test_a_lost_worker_changes_no_bit(dask, tmp_path):
    """The tests after this one have one worker."""
    client, workers = dask
    given = long_spec()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, given, tmp_path, scheduler=client.scheduler.address, save_every=0.1, workers=1)
        wait_for(lambda: running.done() or (snapshots(tmp_path) and all(client.processing().values())), *workers)
        workers[0].kill()
        assert not running.done() and running.result(300).complete
    assert len(client.nthreads()) == 1
    assert_holds(tmp_path, undisturbed())


def test_a_signal_brings_back_the_workers_snapshots(dask, tmp_path):
    client, _ = dask
    run(spec(), tmp_path / "warm", scheduler=client)  # so that the signal does not wait for a compilation
    stop = threading.Timer(1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        run(spec(episodes=1e8), tmp_path, scheduler=client, progress=lambda _: stop.ident or stop.start())
    assert ej.sweep.status(tmp_path).snapshots > 0 and client.status == "running"


def test_workers_need_a_users_module_and_the_same_code_in_it(dask, tmp_path):
    client, _ = dask
    text = "import euler_jax as ej\nagent = lambda: ej.agents.Euler(bonus_scale={})\n"
    (module := tmp_path / "travelling.py").write_text(text.format(0.01))
    path, out = write(tmp_path / "spec.toml", spec(agents=[{"name": "travelling:agent"}])), tmp_path / "out"
    source = read(path)
    with importable(source.base):
        grid = Grid(source)
    (member,), (table,), (shape,) = grid.manifest.agents, grid.tables.values(), grid.shapes.values()
    rebuild = functools.partial(cluster._rebuild, member, table, shape, False)
    with pytest.raises(ej.InputError, match=r"a worker cannot build euler.*no module 'travelling'.*upload_file"):
        client.submit(rebuild, tmp_path / "elsewhere").result()
    module.write_text(text.format(0.5))
    with pytest.raises(ej.InputError, match="a worker has other code for euler"):
        client.submit(rebuild, tmp_path).result()

    module.write_text(text.format(0.01))
    run(path, out, scheduler=client)
    xr.testing.assert_equal(ej.load(out), ej.simulate(greedy(), garnet(), 30, 6))


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ej.InputError, match=r"no Dask scheduler answers at tcp://127\.0\.0\.1"):
            run(spec(), tmp_path / "out", scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert not (tmp_path / "out").exists()

"""A real Dask scheduler and two workers, on loopback."""

import itertools
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import distributed
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import results
from euler_jax.sweep.execute import cluster
from euler_jax.sweep.spec import code
from euler_jax.sweep.spec.grid import Grid
from euler_jax.sweep.spec.schema import read
from tests.sweep.specs import (
    assert_holds,
    garnet,
    greedy,
    long_spec,
    run,
    snapshots,
    spec,
    undisturbed,
    wait_for,
    write,
)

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


@contextmanager
def unlike(client, worker):
    """That worker has another version of xarray."""

    def claim(version):
        ej.results.versions()["xarray"] = version

    client.run(claim, "2099.1", workers=[worker])
    try:
        yield
    finally:
        if worker in client.nthreads():
            client.run(claim, results.versions()["xarray"], workers=[worker])


def take_turns(client, monkeypatch, on_restriction=lambda workers: None):
    """Wherever Dask is free to choose, the workers take turns."""
    submit, turns = client.submit, itertools.count()

    def in_turn(*arguments, workers=None, **options):
        if workers:
            on_restriction(workers)
        present = sorted(client.nthreads())
        return submit(*arguments, workers=workers or [present[next(turns) % len(present)]], **options)

    monkeypatch.setattr(client, "submit", in_turn)


@pytest.mark.slow
def test_a_shard_stays_with_workers_that_can_use_its_snapshot(dask, tmp_path, monkeypatch, caplog):
    client, _ = dask
    restrictions = []
    take_turns(client, monkeypatch, restrictions.append)

    def watch(_):
        assert "starts again" not in caplog.text

    with unlike(client, min(client.nthreads())):
        assert run(long_spec() | {"seeds": 16}, tmp_path, scheduler=client, save_every=0.1, progress=watch).complete
    assert len({worker for workers in restrictions for worker in workers}) == 1
    xr.testing.assert_equal(ej.load(tmp_path), undisturbed().isel(seed=slice(16)))


@pytest.mark.slow
def test_a_shard_starts_again_once_the_workers_that_could_use_its_snapshot_have_left(
    dask, tmp_path, monkeypatch, caplog
):
    """The sweep hears of one worker more than there is, until it keeps a task to that one."""
    client, _ = dask
    given, gone, nthreads, submit = (
        long_spec() | {"seeds": 16},
        {"tcp://127.0.0.1:1": 1},
        client.nthreads,
        client.submit,
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(results.versions(), "xarray", "2099.1")
        run(
            given,
            tmp_path,
            save_every=0.1,
            progress=lambda _: snapshots(tmp_path) and signal.raise_signal(signal.SIGINT),
        )

    def leaving(*arguments, **options):
        if options.get("workers") == list(gone):
            gone.clear()
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "nthreads", lambda: nthreads() | gone)
    monkeypatch.setattr(client, "submit", leaving)
    assert run(given, tmp_path, scheduler=client).complete
    assert not gone and caplog.text.count("starts again") == 1


def test_a_download_has_no_time_limit_and_progress_goes_on_meanwhile(dask, tmp_path, monkeypatch):
    """The link is played by a download that ends only once progress has been reported after its start."""
    client, _ = dask
    result, reported, limits = distributed.Future.result, threading.Event(), []

    def slow(future, timeout=None):
        if future.key.startswith("shard"):
            limits.append(timeout)
            reported.clear()
            assert reported.wait(60)
        return result(future, timeout)

    monkeypatch.setattr(distributed.Future, "result", slow)
    assert run(spec(), tmp_path, scheduler=client, progress=lambda _: reported.set()).complete
    assert limits == [None, None]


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
    with code.importable(source.base):
        (order,) = Grid(source).orders.values()
    with pytest.raises(ej.InputError, match=r"a worker cannot build mine .*no module 'travelling'.*upload_file"):
        client.submit(cluster._agent, "mine", order).result()
    module.write_text(text.format(0.5))
    client.upload_file(str(module))
    with pytest.raises(ej.InputError, match="a worker has other code for mine"):
        client.submit(cluster._agent, "mine", order, pure=False).result()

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

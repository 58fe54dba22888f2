"""Containers, notebooks, home folders and Windows, each played by a mock."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import euler_jax as ej
from euler_jax import files, memory
from euler_jax.engine.devices import Machine
from tests.support import command as fixtures
from tests.support.sweeps import garnet, greedy, run, spec, write

command = fixtures.command
NO_LIMIT = 9223372036854771712  # as version 1 writes it


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out the kernel's files, on a machine that has 9,000 of its 10,000 bytes free."""
    monkeypatch.setattr(memory, "_CGROUPS", str(tmp_path))
    monkeypatch.setattr(memory, "_MEMBERSHIP", str(tmp_path / "membership"))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000, total=10_000))

    def lay_out(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


CONTAINER = {"membership": "0::/", "memory.max": 1000, "memory.high": "max", "memory.current": 300}
LAYOUTS = {
    "not Linux": ({}, 9000, 10_000),
    "no limit": (CONTAINER | {"memory.max": "max"}, 9000, 10_000),
    "a limit above the machine's memory": (CONTAINER | {"memory.max": 50_000}, 9000, 10_000),
    "a container": (CONTAINER, 700, 1000),
    "file cache": (CONTAINER | {"memory.stat": "file 250\nshmem 50\nactive_file 120\ninactive_file 80"}, 900, 1000),
    "throttled": (CONTAINER | {"memory.high": 200}, 0, 200),
    "a crowded group around its own": (
        {"membership": "0::/job/step/task", "job/memory.max": 2000, "job/memory.current": 1900}
        | {"job/step/memory.max": 1000, "job/step/memory.current": 300, "job/step/task/memory.max": "max"},
        100,
        1000,
    ),
    "version 1, nested": (
        {"membership": "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/", "memory/memory.limit_in_bytes": NO_LIMIT}
        | {"memory/job/memory.limit_in_bytes": 1000, "memory/job/memory.usage_in_bytes": 600}
        | {"memory/job/memory.stat": "active_file 1\ninactive_file 2\ntotal_active_file 100\ntotal_inactive_file 50"},
        550,
        1000,
    ),
    "version 1, mounted as the root": (
        {
            "membership": "4:memory:/docker/f00d",
            "memory/memory.limit_in_bytes": 800,
            "memory/memory.usage_in_bytes": 50,
        },
        750,
        800,
    ),
}


@pytest.mark.parametrize(("contents", "free", "total"), LAYOUTS.values(), ids=LAYOUTS)
def test_memory_is_the_least_that_the_machine_and_any_cgroup_allow(cgroups, contents, free, total):
    cgroups(contents)
    assert (memory.free_bytes(), memory.total_bytes()) == (free, total)


def test_a_batch_for_accelerators_fits_in_the_hosts_cgroup(cgroups):
    cgroups(CONTAINER)
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 4000})
    assert Machine((gpu, gpu), 1).room == 250  # half of each one's share


def test_a_tilde_means_home(command, monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    write(home / "spec.toml", spec())
    run("~/spec.toml", "~/out")
    assert ej.sweep.status("~/out").complete and ej.sweep.estimate("~/spec.toml", "~/out").runs_left == 0
    ej.save(ej.load("~/out"), Path("~/result.nc"))
    ej.Learner(greedy(), 1, 2, 1, 10).save("~/learner.nc")
    assert ej.load("~/result.nc").sizes["seed"] == 6 and ej.Learner.load("~/learner.nc").observed == 0
    assert command("report ~/out --runs --out=~/report")[0] == 0
    written = {path.name for path in home.iterdir() if not path.name.startswith(".")}  # libraries keep caches there
    assert written == {"spec.toml", "out", "result.nc", "learner.nc", "report"}
    assert not list(Path().iterdir())


def test_a_tilde_before_no_users_name_is_part_of_a_files_name():
    assert files.checked_path("path", "~draft of it.nc").name == "~draft of it.nc"


@pytest.mark.parametrize(
    "call",
    [
        lambda path: ej.save(ej.simulate(greedy(), garnet(), 30, 1), path),
        lambda path: run(spec(), path),
        ej.load,
        ej.Learner.load,
        ej.sweep.status,
        ej.sweep.summary,
    ],
)
def test_none_is_not_a_path(call):
    with pytest.raises(ej.InputError, match="is None; it must be a path"):
        call(None)


@pytest.mark.skipif(os.name == "nt", reason="modes say little there")
def test_a_file_is_written_in_a_folder_as_open_as_any_other(tmp_path):
    (tmp_path / "usual").mkdir()
    with files.atomic(tmp_path / "file", overwrite=False) as scratch:
        scratch.touch()
        assert scratch.parent.stat().st_mode == (tmp_path / "usual").stat().st_mode


FORKING = """
import multiprocessing

import euler_jax as ej

def simulate(backend):
    result = ej.simulate(ej.agents.Euler(), ej.envs.chain(2), 2, 1, backend=backend, progress=False)
    return result["regret"].max().item()

def plan(states):
    return ej.Learner(ej.agents.Euler(), states, 2, 1, 10).plan().upper[0].sum()

def forked(function, argument):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(function, [argument]).get(120)
        except ej.InputError as error:
            return "refused" if 'get_context("spawn")' in str(error) else error

print("before JAX starts", forked(plan, 1))
plan(1)
print("compiled already", forked(plan, 1))
print("not compiled", forked(plan, 2))
print("jax", forked(simulate, "jax"))
print("fused", forked(simulate, "fused") == simulate("fused"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.slow
def test_a_forked_process_refuses_only_what_would_hang(python):
    """With no data, the upper value of the one step is 1."""
    assert python(FORKING).splitlines() == [
        "before JAX starts 1.0",
        "compiled already 1.0",
        "not compiled refused",
        "jax refused",
        "fused True",
    ]

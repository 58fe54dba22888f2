"""What the tests of sweeps share. They keep to one shape of model, which keeps compilations few."""

import contextlib
import functools
import json
import subprocess
import sys
import time

import numpy as np
import xarray as xr

import euler_jax as ej
from euler_jax.sweep.store import split_file

ENV = {"name": "garnet", "states": 3, "actions": 2, "branching": 2, "horizon": 4}
GREEDY = {"name": "euler", "bonus_scale": 0.01}  # leaves the caps early, so that seeds differ
FRAGILE = """
import jax.numpy as jnp

import euler_jax as ej
from my_numbers import SCALE


class Fragile(ej.agents.CountAgent):
    '''Its bonus is NaN once a pair has more visits than `limit`.'''

    limit: float = 1e9

    has_lower = False

    def prepare(self, pair, setting):
        return pair

    def backup(self, pair, following):
        bonus = SCALE / jnp.sqrt(pair.visits) + 0 * jnp.sqrt(self.limit - pair.visits)
        return ej.agents.Bracket.up_to(pair.mean_reward + following.upper_mean + bonus)
"""


def write_fragile_agent(folder):
    (folder / "my_agents.py").write_text(FRAGILE)
    (folder / "my_numbers.py").write_text("SCALE = 0.5\n")


def spec(**changes):
    return {"episodes": 30, "seeds": 6, "runs_per_shard": 4, "agents": [GREEDY], "envs": [ENV]} | changes


@functools.cache
def long_spec():
    """Three shards, each of about two seconds on a core of this machine, so that there is time to interrupt them."""
    for _ in range(2):  # the first time compiles
        began = time.process_time()
        ej.simulate(greedy(), garnet(), 10**5, 16, workers=1)
    return spec(episodes=round(2 * 10**5 / (time.process_time() - began)), seeds=48, runs_per_shard=16)


@functools.cache
def undisturbed():
    return ej.simulate(greedy(), garnet(), long_spec()["episodes"], 48)


def garnet(seed=0):
    return ej.envs.garnet(3, 2, 2, 4, seed=seed)


def greedy(bonus_scale=0.01):
    return ej.agents.Euler(bonus_scale=bonus_scale)


def run(given, out, **options):
    return ej.sweep.run(given, out, **{"progress": False} | options)


def write(path, given):
    """A spec as TOML, whose numbers, texts and lists are JSON's."""
    tables = {key: value for key, value in given.items() if key in ("agents", "envs")}
    lines = [f"{key} = {json.dumps(value)}" for key, value in given.items() if key not in tables]
    for kind, entries in tables.items():
        for entry in entries:
            lines += [f"[[{kind}]]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def shards(folder):
    """Each shard's file, and what would show that it had been written again."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("shards/*.nc")}


def snapshots(folder):
    found = {}
    for path in folder.glob("snapshots/*.npz"):
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.stat().st_mtime_ns
    return found


def assert_holds(folder, expected):
    loaded = ej.load(folder)
    xr.testing.assert_identical(loaded, expected)
    assert loaded.dtypes == expected.dtypes


def start(*arguments, **options):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "euler_jax", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for(condition, *processes):
    """Until the condition holds. The processes must last that long."""
    deadline = time.monotonic() + 300
    while not (found := condition()):
        for process in processes:
            assert process.poll() is None, process.stdout and process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def plant(snapshot, number):
    """Put a number in place of the first regret that a snapshot has recorded."""
    footer, _ = split_file(snapshot.read_bytes())
    with np.load(snapshot, allow_pickle=False) as stored:
        arrays = dict(stored)
    arrays["recorded regret"][0, 0, 0, 0] = number
    np.savez(snapshot, **arrays)
    snapshot.write_bytes(footer.appended_to(snapshot.read_bytes()))

"""What a release promises, as plain data: its names, its hashes and the bits of its curves.

`python -m tests.released.pins` adds today's to the JSON files here. It never changes an entry that is already there.
"""

import dataclasses
import functools
import hashlib
import importlib
import inspect
import json
import tempfile
from pathlib import Path

import jax
import llvmlite.binding as llvm
import numpy as np
import typer.main

import euler_jax as ej
from euler_jax.cli import app

HERE = Path(__file__).parent
MODULES = ("", ".agents", ".contracts", ".core", ".envs", ".mdp", ".plots", ".stats", ".sweep")


def stored(name):
    path = HERE / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def parameters(function):
    """Each as `name` or `name=default`, with a leading `*` if it cannot be given by position."""

    def spelt(parameter):
        stars = {parameter.KEYWORD_ONLY: "*", parameter.VAR_POSITIONAL: "...", parameter.VAR_KEYWORD: "*..."}
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "=..."
        return stars.get(parameter.kind, "") + parameter.name + default

    return [spelt(parameter) for parameter in inspect.signature(function).parameters.values()]


def _members(kind):
    """A class's public attributes, those of its instances among them."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("euler_jax")]
    names = {name for base in ours for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return {name: getattr(kind, name, None) for name in sorted(names) if not name.startswith("_")}


def names():
    """Every public name and command, with its parameters or flags."""
    found = {}
    for module in (importlib.import_module(f"euler_jax{suffix}") for suffix in MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            found[path] = parameters(value) if callable(value) and not is_error else []
            for member, inner in _members(value).items() if inspect.isclass(value) else ():
                found[f"{path}.{member}"] = parameters(inner) if callable(inner) else []
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
        found[f"euler-jax {name}"] = [f"*{flag}=" if flag.startswith("-") else f"{flag}=" for flag in flags]
    return found


def hashes():
    """A model's fingerprint keys its noise. A sweep's keys say which stored runs are still wanted."""
    models = {name: ej.envs.make(name) for name in ej.envs.names() if name != "grid_world"}
    models |= {"noisy": noisy(), "sequence": ej.MDP.from_arrays(*noisy().to_arrays(), 4, start_sequence=[0, 2])}
    found = {f"model {name}": mdp.fingerprint for name, mdp in models.items()}
    agents = [{"name": name} for name in ej.agents.names()]
    spec = {"episodes": 10, "seeds": 1, "agents": agents, "envs": [{"name": "chain", "states": 3}]}
    with tempfile.TemporaryDirectory() as folder:
        ej.sweep.run(spec, folder, shard="99/100", progress=False)  # a part with no shard
        manifest = json.loads(Path(folder, "sweep.json").read_text(encoding="utf-8"))
    members = {f"sweep {each['label']}": each["key"] for each in (*manifest["agents"], *manifest["instances"])}
    return found | members | {"sweep settings": manifest["key"]}


@functools.cache
def noisy():
    """Outcome lists of two lengths, Bernoulli rewards and a start distribution."""
    P = np.array([[[5, 3, 0], [1, 2, 5]], [[0, 8, 0], [6, 0, 2]], [[2, 3, 3], [0, 1, 7]]]) / 8
    R = [[0.35, 0.15], [0.05, 0.55], [0.95, 0.65]]
    return ej.MDP.from_arrays(P, R, horizon=4, start=[0.5, 0.25, 0.25], reward_noise="bernoulli")


def cases():
    """Each built-in agent, on each backend and in each mode that it had when it was released."""
    for name in ej.agents.names():
        agent = ej.agents.make(name)
        counts, leaps = isinstance(agent, ej.agents.CountAgent), agent.why_not_leap() is None
        yield f"{name} jax exact"
        yield from [f"{name} fused exact"] * (name != "policy_gradient")
        yield from [f"{name} fused leaping"] * (counts and leaps)
        yield from [f"{name} jax leaping"] * (name in ("euler", "epsilon_greedy"))  # each is slow to compile


def curves(case):
    """Regret and bounds, [variable, seed, checkpoint]."""
    name, backend, mode = case.split()
    small_bonus = {"bonus_scale": 0.02} if "bonus_scale" in ej.agents.make(name).options else {}
    length = {"checkpoints": [10, 100, 300]} if mode == "exact" else {"checkpoints": [10, 1e4, 1e7], "leap": 0.2}
    agent, episodes = ej.agents.make(name, **small_bonus), length["checkpoints"][-1]
    result = ej.simulate(agent, noisy(), episodes, 16, backend=backend, progress=False, **length)
    return result[["regret", "upper", "lower"]].to_dataarray().values[:, 0, 0]


def platform(case):
    """What a case's bits depend on. A kernel fixes its own rounding, given fused multiply-adds; XLA does not."""
    if "fused" in case:
        return llvm.get_process_triple() + " fma" * llvm.get_host_cpu_features().get("fma", False)
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()}, jax {jax.__version__}"


def digest(array):
    return hashlib.sha256(np.nan_to_num(array, nan=-1).tobytes()).hexdigest()[:16]


def bits():
    found = {}
    for case in cases():
        played = curves(case)
        found[f"{case}: final regrets"] = played[0, :, -1].round(3).tolist()
        found[f"{case}: {platform(case)}"] = digest(played)
    return found


if __name__ == "__main__":
    for pin in (names, hashes, bits):
        entries = sorted((pin() | stored(pin.__name__)).items())
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
        (HERE / f"{pin.__name__}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")

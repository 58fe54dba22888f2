"""What a compiled program asks of its device, read from its optimised HLO."""

import functools
import re
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import euler_jax as ej
from euler_jax.engine.devices import Machine
from euler_jax.engine.scan.engine import OnMesh
from euler_jax.engine.scan.episode import Options, next_episode
from euler_jax.engine.state import EXACT
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r" = .*? ([a-z][\w-]*)\(")


class Launches(NamedTuple):
    """The kernels and copies in one call, and the loops and branches at which a GPU's host must wait for it.

    The body of such a loop, and every branch, counts once.
    """

    kernels: int
    waits: int


def launches(hlo: str) -> Launches:
    found = _COMPUTATION.findall(hlo)
    bodies = {name: body for _, name, body in found}

    @functools.cache
    def count(computation: str) -> Launches:
        kernels = waits = 0
        for line in bodies[computation].splitlines():
            operation = match[1] if (match := _OPERATION.search(line)) else "constant"
            if operation not in ("while", "call", "conditional"):
                kernels += operation not in _FREE
                continue
            trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            waits += operation != "call" and not trips
            # A loop of known length never runs its condition.
            called = re.findall(r"body=%([\w.-]+)" if trips else r"%([\w.-]+)", line.partition(f" {operation}(")[2])
            for inner in (count(name) for name in called if name in bodies):
                times = int(trips[1]) if trips else 1
                kernels, waits = kernels + times * inner.kernels, waits + times * inner.waits
        return Launches(kernels, waits)

    return count(next(name for entry, name, _ in found if entry))


def episode(mdp: ej.MDP, device: Any, tiles: int) -> Launches:
    """Describe one episode of EULER, compiled for a device that need not be present."""
    programs = OnMesh((device,), EXACT, Options())

    def placed(leaf: Any) -> jax.ShapeDtypeStruct:
        shape, spec = ((tiles, *leaf.shape[1:]), PartitionSpec("tiles")) if leaf.ndim else ((), PartitionSpec())
        return jax.ShapeDtypeStruct(shape, leaf.dtype, sharding=NamedSharding(programs.mesh, spec))

    return launches(programs.episode.lower(*jax.tree.map(placed, example([mdp]))).compile().as_text())


@functools.cache
def operations(mdp: ej.MDP) -> float:
    """The arithmetic of one run's episode, as XLA counts it before optimising. It would count a loop's body once."""
    tile, state = example([mdp])
    with jax.default_device(jax.devices("cpu")[0]):  # a plug-in need not offer this analysis
        cost: Any = (
            jax.jit(functools.partial(next_episode, options=Options(unroll=mdp.horizon)))
            .lower(tile, state)
            .cost_analysis()
        )
    return (cost["flops"] + cost["transcendentals"]) / tile.keys.shape[-1]


def example(mdps: list[ej.MDP], seeds: int = 1, tiles: int = 1, leap: float | None = None) -> tuple[Any, Any]:
    """EULER's first tiles and their blank state, as they would lie on a GPU."""
    options = RunOptions.checked(1, leap=leap, backend="jax")
    (group,) = Job({"euler": ej.agents.Euler()}, Instances.of(mdps), np.arange(seeds), options, "gpu").groups
    layout = group.layout._replace(tiles=tiles)
    batch = group.pack(next(group.split(range(group.workload.runs), layout)), layout, 1).batch
    return batch.tiles(), group.backend.on(Machine.local(1), group.workload).blank(batch)

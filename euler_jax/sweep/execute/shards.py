"""One shard's simulation, and the bytes of its file and of its snapshot."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from euler_jax import results
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.mdp import MDP
from euler_jax.runtime.options import RunOptions
from euler_jax.simulation import Simulation
from euler_jax.sweep.spec.grid import Grid
from euler_jax.sweep.store import boxes, sealing
from euler_jax.sweep.store.netcdf import Writer
from euler_jax.sweep.store.sealing import Seal

SealedFile = tuple[bytes, bytes]  # a file's content and its seal
_writer = Writer()


class Order(NamedTuple):
    """All that a shard needs, with agents and models under their labels."""

    seal: Seal
    settings: RunOptions
    agents: dict[str, Agent]
    mdps: dict[str, MDP]

    @classmethod
    def of(cls, grid: Grid, seal: Seal) -> "Order":
        agents = {grid.manifest.agent(key).label: grid.agents[key] for key in seal.box.agents}
        mdps = {grid.manifest.instance(key).label: grid.mdp(key) for key in seal.box.instances}
        settings = grid.settings._replace(backend="jax") if seal.backend == "jax" else grid.settings
        return cls(seal, settings, agents, mdps)


class Shard:
    """A simulation under a seal. It is `Work` for a driver."""

    def __init__(self, order: Order, machine: Machine) -> None:
        self._order, seeds = order, boxes.seeds_of(order.seal.box.seeds)
        self.simulation = Simulation(order.agents, order.mdps, seeds, order.settings, machine)
        self.task = task = self.simulation.task
        self.batches, self.run = task.batches, task.run
        if (backend := task.groups[0].backend.name) != order.seal.backend:
            raise InputError(
                f"this machine chose the backend {backend}, and the sweep began with {order.seal.backend}; "
                'set backend = "jax" in the spec, or use machines of one kind'
            )
        self.seal = order.seal.model_copy(update={"device": machine.kind, "versions": results.versions()})

    @property
    def finished(self) -> bool:
        return self.task.finished

    def resume(self, snapshot: bytes) -> bool:
        """Go on from a sealed snapshot, unless it was made with other devices or libraries."""
        seal, content = sealing.unseal(snapshot, Path(self.seal.name))
        if seal != self._snapshot_seal:
            return False
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            self.task.restore(arrays)
        return True

    def file(self) -> SealedFile:
        layout = self.seal.layout, tuple(self._order.agents), tuple(self._order.mdps)
        arrays = {"seed": self.task.job.seeds, **self.task.recorder.arrays}
        content = _writer.encode(layout, self.simulation.result, arrays)
        return content, self.seal.after(content)

    def snapshot_file(self) -> SealedFile:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **self.task.snapshot())
        return (content := buffer.getvalue()), self._snapshot_seal.after(content)

    @property
    def _snapshot_seal(self) -> Seal:
        return self.seal.model_copy(update={"plan": self.task.packing})

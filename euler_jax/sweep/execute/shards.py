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
from euler_jax.simulation import Settings, Simulation
from euler_jax.sweep.spec.grid import Grid
from euler_jax.sweep.store import boxes, sealing
from euler_jax.sweep.store.netcdf import Writer
from euler_jax.sweep.store.sealing import Seal

Parts = tuple[bytes, bytes]  # a file's content and its seal
_writer = Writer()


class Order(NamedTuple):
    """All that a shard needs, with agents and models under their labels."""

    seal: Seal
    settings: Settings
    agents: dict[str, Agent]
    mdps: dict[str, MDP]

    @classmethod
    def of(cls, grid: Grid, seal: Seal) -> "Order":
        agents = {grid.manifest.agent(key).label: grid.agents[key] for key in seal.box.agents}
        mdps = {grid.manifest.instance(key).label: grid.mdp(key) for key in seal.box.instances}
        return cls(seal, grid.settings, agents, mdps)


class Shard(Simulation):
    def __init__(self, order: Order, machine: Machine) -> None:
        super().__init__(order.agents, order.mdps, boxes.seeds_of(order.seal.box.seeds), order.settings, machine)
        if (backend := self.groups[0].backend) != order.seal.backend:
            raise InputError(
                f"this machine chose the backend {backend}, and the sweep began with {order.seal.backend}; "
                'set backend = "jax" in the spec, or use machines of one kind'
            )
        self.seal = order.seal.model_copy(update={"device": machine.kind, "versions": results.versions()})

    def resume(self, snapshot: bytes) -> bool:
        """Go on from a sealed snapshot, unless it was made with other devices or libraries."""
        seal, content = sealing.unseal(snapshot, Path(self.seal.name))
        if seal != self._snapshot_seal:
            return False
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            self.restore(arrays)
        return True

    def file(self) -> Parts:
        layout = self.seal.layout, tuple(self._agents), tuple(self._mdps)
        content = _writer.encode(layout, self.result, {"seed": self._job.seeds, **self.recorder.arrays})
        return content, self.seal.after(content)

    def snapshot_file(self) -> Parts:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **self.snapshot())
        return (content := buffer.getvalue()), self._snapshot_seal.after(content)

    @property
    def _snapshot_seal(self) -> Seal:
        return self.seal.model_copy(update={"plan": self.plan})

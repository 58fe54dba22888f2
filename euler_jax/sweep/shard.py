"""Simulate one shard, and encode its results and its snapshots."""

import io
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import h5py
import jax.errors
import numpy as np
import xarray as xr

from euler_jax import results
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.mdp import MDP
from euler_jax.runtime.options import RunOptions
from euler_jax.simulation import Simulation
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.manifest import seed_array
from euler_jax.sweep.store import ShardFooter, engine_of, split_file

_MOST_TEMPLATE_BYTES = 2**26  # past this, laying out a file is a small part of the time to write it


class ShardError(Exception):
    """An agent failed in the middle of a shard's runs."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name
        self.message = message


class ShardInputs(NamedTuple):
    """All that a shard needs, with agents and models under their labels."""

    footer: ShardFooter
    options: RunOptions
    agents: dict[str, Agent]
    mdps: dict[str, MDP]

    @classmethod
    def of(cls, grid: Grid, footer: ShardFooter) -> "ShardInputs":
        agents = {grid.manifest.agent(key).label: grid.agents[key] for key in footer.runs.agents}
        mdps = {grid.manifest.instance(key).label: grid.model(key) for key in footer.runs.instances}
        options = grid.options._replace(backend="jax") if footer.backend == "jax" else grid.options
        return cls(footer, options, agents, mdps)


class Shard:
    """The simulation of one shard, in the form that the runtime's `Driver` runs."""

    def __init__(self, inputs: ShardInputs, machine: Machine) -> None:
        self._inputs = inputs
        self.name = inputs.footer.name
        seeds = seed_array(inputs.footer.runs.seeds)
        self.simulation = Simulation(inputs.agents, inputs.mdps, seeds, inputs.options, machine)
        self.task = self.simulation.task
        self.batches = self.task.batches
        if engine_of(backend := self.task.groups[0].backend.name) != engine_of(inputs.footer.backend):
            raise InputError(
                f"this machine chose the backend {backend}, and the sweep began with {inputs.footer.backend}; "
                'set backend = "jax" in the spec, or use machines of one kind'
            )
        made_with = {"backend": backend, "device": machine.kind, "versions": results.versions()}
        self.footer = inputs.footer.model_copy(update=made_with)

    @property
    def finished(self) -> bool:
        return self.task.finished

    @property
    def share_done(self) -> float:
        return self.task.share_done

    def run(self, key: Any, batch: Any, wanted: Callable[[], bool]) -> bool:
        try:
            return self.task.run(key, batch, wanted)
        except (InputError, jax.errors.JaxRuntimeError) as error:
            raise ShardError(self.name, str(error)) from error

    def resume(self, snapshot: bytes) -> bool:
        """Go on from a snapshot, and return whether it could serve: it cannot with other devices or libraries."""
        footer, content = split_file(snapshot)
        if footer != self._snapshot_footer:
            return False
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            self.task.restore(arrays)
        return True

    def result_file(self) -> bytes:
        layout = self.footer.layout, tuple(self._inputs.agents), tuple(self._inputs.mdps)
        return self.footer.appended_to(_encoder.encode(layout, self.simulation.result()))

    def snapshot_file(self) -> bytes:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **self.task.snapshot())
        return self._snapshot_footer.appended_to(buffer.getbuffer())

    @property
    def _snapshot_footer(self) -> ShardFooter:
        return self.footer.model_copy(update={"plan": self.task.packing})


class _Encoder:
    """Encodes results as netCDF. Threads may share one.

    Laying out a file's dimensions takes about 0.1 s, however small it is. Shards that differ only in their seeds have
    one layout, so the first goes through xarray, and is the template whose arrays the others overwrite.
    """

    def __init__(self) -> None:
        self._template: tuple[Hashable, bytes] = None, b""

    def encode(self, layout: Hashable, result: xr.Dataset) -> bytes:
        last_layout, template = self._template
        if layout != last_layout:
            results.encode(result, buffer := io.BytesIO(), "result", checksums=False)  # the footer has one
            if len(content := buffer.getvalue()) <= _MOST_TEMPLATE_BYTES:
                self._template = layout, content
            return content
        with h5py.File(buffer := io.BytesIO(template), "r+") as file:
            for name in ("seed", *result.data_vars):
                file[name][...] = result.variables[name].values  # type: ignore[index]
        return buffer.getvalue()


_encoder = _Encoder()

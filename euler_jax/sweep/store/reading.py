"""The finished runs of a folder, each once, a shard at a time."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from euler_jax.checks import InputError
from euler_jax.results.migration import migrated
from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.boxes import Box, Coverage, Spans
from euler_jax.sweep.store.folder import Folder
from euler_jax.sweep.store.netcdf import Parser
from euler_jax.sweep.store.sealing import Seal
from euler_jax.sweep.store.stock import backends_of, contributions, take_stock

_NAMED = 3  # damaged files in a message


class Piece(NamedTuple):
    """Some runs of a shard, under the labels that they have now, and the places of those in the manifest."""

    runs: xr.Dataset
    agents: list[int]
    instances: list[int]
    seal: Seal


class Reader:
    """An incomplete sweep is refused, or with `partial` warned of. That happens at once, unless damage is the cause."""

    def __init__(self, path: Path, partial: bool) -> None:
        self._folder, self._partial = Folder(path), partial
        self.manifest = manifest = self._folder.manifest()
        seals = [seal for seal in self._folder.shards(manifest.key) if manifest.within(seal.box).runs]
        self._seals = sorted(seals, key=self._place)
        backends_of(seals, manifest, self._folder)
        if not partial:
            self._check(take_stock(self._folder, manifest).finished)

    def _place(self, seal: Seal) -> tuple[int, int, Spans]:
        """By instance first, so that a summary has few instances open at once."""
        agents, instances, seeds = self.manifest.within(seal.box)
        return self.manifest.instance_index[instances[0]], self.manifest.agent_index[agents[0]], seeds

    def pieces(self) -> Iterator[Piece]:
        covered, finished, parser = Coverage(), 0, Parser()
        for seal, parts in contributions(self._seals, self.manifest, covered):
            if (content := self._folder.read_shard(seal.name)) is not None:
                dataset = migrated(parser.decode(seal.layout, content))
                del content
                covered.add(seal.box)
                finished += sum(part.runs for part in parts)
                yield from (self._piece(dataset, seal, part) for part in parts)
        self._check(finished)

    def _piece(self, dataset: xr.Dataset, seal: Seal, part: Box) -> Piece:
        manifest = self.manifest
        if part != seal.box:
            dataset = dataset.assign_coords(agent=list(seal.box.agents), instance=list(seal.box.instances))
            dataset = dataset.sel(agent=list(part.agents), instance=list(part.instances))
            dataset = dataset.isel(seed=np.searchsorted(dataset["seed"].values, boxes.seeds_of(part.seeds)))
        runs = dataset.assign_coords(
            agent=[manifest.agent(key).label for key in part.agents],
            instance=[manifest.instance(key).label for key in part.instances],
        )
        agents = [manifest.agent_index[key] for key in part.agents]
        return Piece(runs, agents, [manifest.instance_index[key] for key in part.instances], seal)

    def _check(self, finished: int) -> None:
        if finished == (runs := self.manifest.box.runs):
            return
        damaged = sorted(map(str, self._folder.damaged))
        message = f"the sweep in {self._folder.path} is incomplete: {finished:,} of {runs:,} runs are finished"
        if damaged:
            others = f" and {len(damaged) - _NAMED:,} more" * (len(damaged) > _NAMED)
            message += f" (damaged: {', '.join(damaged[:_NAMED])}{others})"
        if self._partial and finished:
            warnings.warn(message, stacklevel=5)
            return
        other = ", or take what there is with partial=True (--partial in a command)" * (finished > 0)
        raise InputError(f"{message}; run it again to finish it{other}")

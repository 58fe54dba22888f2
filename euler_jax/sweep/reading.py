"""Read the finished runs of a folder, a shard at a time or as the one Dataset that `simulate` would have given."""

import functools
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import results
from euler_jax.checks import InputError
from euler_jax.results.dataset import OF_INSTANCES, blank_arrays, labelled_dataset, only_by_step, with_options
from euler_jax.results.files import migrated
from euler_jax.results.variables import BY_STEP, CURVE, REPORT, RUN, Variable, variables_of, with_report
from euler_jax.runtime.recording import attributes
from euler_jax.sweep.manifest import Coverage, Manifest, RunSet, SeedRanges, lengthens, seed_array
from euler_jax.sweep.store import (
    SHARDS,
    Folder,
    ShardFooter,
    contributions,
    folder_status,
    split_file,
    stored_backends,
)

_MOST_NAMED = 3  # the most damaged files that a message names


class Piece(NamedTuple):
    """Some runs of a shard under their current labels, with their agents' and instances' places in the manifest."""

    runs: xr.Dataset
    agents: list[int]
    instances: list[int]
    footer: ShardFooter

    def place(self, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the runs' index into an array [agent, instance, seed] of the whole sweep, which has those seeds."""
        return np.ix_(np.array(self.agents), np.array(self.instances), np.searchsorted(seeds, self.runs["seed"].values))


class Reader:
    """Reads each finished run of a folder once.

    An incomplete sweep is refused, or with `partial` warned of. Until a lengthened sweep is complete, it is read at
    the greatest length that is, with a warning.
    """

    def __init__(self, path: Path, partial: bool) -> None:
        self._partial = partial
        self._has_warned = False
        self.folder = Folder(path)
        self.manifest = self.folder.manifest()
        if not partial and not (status := folder_status(self.folder, self.manifest)).complete:
            complete = [each for each in self.shorter_sweeps() if folder_status(self.folder, each).complete]
            if not complete:
                raise self._incomplete_error(status.finished)
            self.manifest = complete[-1]
            length = self.manifest.options.checkpoints[-1]
            message = self._incomplete(status.finished, status.runs)
            warnings.warn(f"{message}, so it is read as it was at {length:,} episodes", stacklevel=4)

    def shorter_sweeps(self) -> list[Manifest]:
        """Return the earlier manifests that the current one lengthens, the shortest first."""
        earlier = (each.manifest() for each in self.folder.earlier())
        shorter = [each for each in earlier if lengthens(self.manifest.options, each.options)]
        return sorted(shorter, key=lambda each: (each.options.checkpoints[-1], each.runs.size))

    def pieces(self) -> Iterator[Piece]:
        """Yield the finished runs, and at the end refuse an incomplete sweep or warn of it."""
        finished = 0
        for piece in self.pieces_with(self.manifest.key):
            finished += len(piece.agents) * len(piece.instances) * piece.runs.sizes["seed"]
            yield piece
        if finished < self.manifest.runs.size:
            if not (self._partial and (finished or self.shorter_sweeps())):
                raise self._incomplete_error(finished)
            if not self._has_warned:
                warnings.warn(self._incomplete(finished, self.manifest.runs.size), stacklevel=4)
            self._has_warned = True

    def pieces_with(self, settings: str) -> Iterator[Piece]:
        """Yield the grid's runs from the shards that have the settings with this key."""
        footers = [each for each in self.folder.footers(SHARDS, settings) if self.manifest.intersection(each.runs).size]
        stored_backends(footers, self.manifest, self.folder)
        covered = Coverage()
        decoder = _Decoder()
        for footer, parts in contributions(sorted(footers, key=self._position), self.manifest, covered):
            if (file := self.folder.read(SHARDS, footer.name)) is not None:
                dataset = migrated(decoder.decode(footer.layout, split_file(file)[1]))
                del file
                covered.add(footer.runs)
                yield from (self._piece(dataset, footer, part) for part in parts)

    def _position(self, footer: ShardFooter) -> tuple[int, int, SeedRanges]:
        """Order shards by instance first, so that a summary has few instances open at once."""
        agents, instances, seeds = self.manifest.intersection(footer.runs)
        return self.manifest.instance_index[instances[0]], self.manifest.agent_index[agents[0]], seeds

    def _piece(self, dataset: xr.Dataset, footer: ShardFooter, part: RunSet) -> Piece:
        manifest = self.manifest
        if part != footer.runs:
            dataset = dataset.assign_coords(agent=list(footer.runs.agents), instance=list(footer.runs.instances))
            dataset = dataset.sel(agent=list(part.agents), instance=list(part.instances))
            dataset = dataset.isel(seed=np.searchsorted(dataset["seed"].values, seed_array(part.seeds)))
        agents = [manifest.agent_index[key] for key in part.agents]
        instances = [manifest.instance_index[key] for key in part.instances]
        runs = dataset.assign_coords(
            agent=[manifest.agents[index].label for index in agents],
            instance=[manifest.instances[index].label for index in instances],
        )
        return Piece(runs, agents, instances, footer)

    def _incomplete(self, finished: int, runs: int) -> str:
        message = f"the sweep in {self.folder.path} is incomplete: {finished:,} of {runs:,} runs are finished"
        if damaged := sorted(map(str, self.folder.damaged)):
            others = f" and {len(damaged) - _MOST_NAMED:,} more" if damaged[_MOST_NAMED:] else ""
            message += f" (damaged: {', '.join(damaged[:_MOST_NAMED])}{others})"
        return message

    def _incomplete_error(self, finished: int) -> InputError:
        cures = ["run it again to finish it"]
        if finished:
            cures.append("take what there is with partial=True (--partial in a command)")
        if earlier := self.folder.earlier():
            cures.append(f"open it as it was before its spec changed, in {earlier[0].path}")
        return InputError(f"{self._incomplete(finished, self.manifest.runs.size)}; {', or '.join(cures)}")


class _Decoder:
    """Decodes shards. Parsing a file's dimensions takes about 0.1 s, so that is done once for each layout."""

    def __init__(self) -> None:
        self._layout = ""
        self._last = xr.Dataset()

    def decode(self, layout: str, content: memoryview) -> xr.Dataset:
        if layout != self._layout:
            self._layout = layout
            self._last = xr.load_dataset(io.BytesIO(content), engine="h5netcdf").drop_encoding()
            return self._last
        with h5py.File(io.BytesIO(content), "r") as file:
            arrays = {name: file[name][...] for name in ("seed", *self._last.data_vars)}  # type: ignore[index]
        seeds = arrays.pop("seed")
        self._last = self._last.copy(data=arrays).assign_coords(seed=seeds)
        return self._last


def load_sweep(path: Path, checkpoints: ArrayLike | None, partial: bool) -> xr.Dataset:
    """Read a whole sweep into memory. The arguments are those of `ej.load`."""
    reader = Reader(path, partial)
    stored = reader.manifest.options.checkpoints
    episodes = results.kept_checkpoints(stored if checkpoints is None else checkpoints, stored)
    whole = _WholeSweep(reader.manifest, episodes)
    for shorter in reader.shorter_sweeps() if partial else ():
        for piece in reader.pieces_with(shorter.key):
            whole.add(piece, finished=False)
    for piece in reader.pieces():
        whole.add(piece, finished=True)
    dataset = whole.dataset()
    return dataset.assign_coords(finished=(RUN, whole.finished)) if partial else dataset


class _WholeSweep:
    """The arrays of all a sweep's runs at some checkpoints, which are filled a piece at a time."""

    def __init__(self, manifest: Manifest, episodes: np.ndarray) -> None:
        options = manifest.options
        self._manifest = manifest
        self._episodes = episodes
        self._seeds = seed_array(manifest.seeds)
        self._sizes = [(each.states, each.actions, each.horizon) for each in manifest.instances]
        self._one_of_each_size = dict(zip(self._sizes, manifest.instances, strict=True)).values()
        self._variables: dict[str, Variable] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._declared = functools.partial(
            variables_of,
            options.record,
            leaps=options.leap is not None,
            epsilons=len(options.epsilons),
            stops=options.stop_at is not None,
        )
        self._declare(self._declared())
        self._all_by_step = True
        self.finished = np.zeros(self._arrays["first_violation"].shape, bool)
        self._of_instances = {name: np.full(len(manifest.instances), np.nan) for name in OF_INSTANCES}
        self._backends: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(self.finished.shape[:2], bool))
        self._width = np.zeros(self.finished.shape[:2], np.int64)
        self._devices: set[str] = set()
        self._versions: dict[str, set[str]] = defaultdict(set)

    def add(self, piece: Piece, *, finished: bool) -> None:
        """Store a piece. Runs that are not `finished` are shorter than the sweep, and give only their checkpoints."""
        runs, where = piece.runs, piece.place(self._seeds)
        _, here, there = np.intersect1d(self._episodes, runs["episode"].values, return_indices=True)
        if any(str(name).endswith(BY_STEP) for name in runs.data_vars):
            self._declare(self._declared(by_step=True))
        else:
            self._all_by_step = False
        for name, found in runs.data_vars.items():
            if str(name).startswith(REPORT):  # only the shards know these
                sizes = None if "step" in found.dims else found.shape[len(CURVE) :]
                self._declare(with_report(self._variables, str(name), sizes))
            array = self._arrays[str(name)]
            if "episode" in found.dims:
                index = (*(each[..., None] for each in where), here, *map(slice, found.shape[len(CURVE) :]))
                array[index] = found.values if len(there) == runs.sizes["episode"] else found.values[:, :, :, there]
            elif finished:
                array[*where, *map(slice, found.shape[len(RUN) :])] = found.values
        pairs = np.ix_(piece.agents, piece.instances)
        self.finished[where] = finished
        for name, numbers in self._of_instances.items():
            numbers[piece.instances] = runs[name].values
        for backend in piece.footer.backend.split(", "):
            self._backends[backend][pairs] = True
        self._width[pairs] = runs["width"].values
        self._devices.update(piece.footer.device.split(", "))
        for name, version in piece.footer.versions.items():
            self._versions[name].add(version)

    def _declare(self, variables: dict[str, Variable]) -> None:
        """Allocate the arrays that are new or have grown, keeping what they hold."""
        changed = {name: variable for name, variable in variables.items() if variable != self._variables.get(name)}
        if not changed:
            return
        curve = len(self._manifest.agents), len(self._manifest.instances), len(self._seeds), len(self._episodes)
        cure = "load fewer checkpoints, or use sweep.summary, which streams"
        for name, array in blank_arrays(changed, curve, self._one_of_each_size, "the whole sweep", cure).items():
            if name in self._arrays:
                array[*map(slice, self._arrays[name].shape)] = self._arrays[name]
            self._arrays[name] = array
        self._variables |= changed

    def dataset(self) -> xr.Dataset:
        """Label the arrays, without copying them."""
        manifest, options = self._manifest, self._manifest.options
        backend = np.full(self._width.shape, "", object)
        for name, ran in sorted(self._backends.items()):
            backend[ran] = np.where(backend[ran] == "", name, backend[ran] + f", {name}")
        whole = labelled_dataset(
            self._variables,
            self._arrays,
            caveats={agent.label: agent.caveat for agent in manifest.agents},
            instances=[instance.label for instance in manifest.instances],
            sizes=self._sizes,
            seeds=self._seeds,
            episodes=self._episodes,
            epsilons=options.epsilons,
            of_instances=self._of_instances,
            backend=backend,
            width=self._width,
            planned_episodes=options.planned_episodes,
            leap=options.leap,
            stop_at=options.stop_at,
        )
        described = attributes(
            options,
            agents={agent.label: agent.recipe for agent in manifest.agents},
            instances={instance.label: instance.recipe for instance in manifest.instances},
            backends=self._backends,
            devices=self._devices,
            versions={name: ", ".join(sorted(found)) for name, found in self._versions.items()},
        )
        whole = with_options(whole.assign_attrs(described))
        return only_by_step(whole) if self._all_by_step else whole

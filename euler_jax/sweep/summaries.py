"""`summary`: means and intervals over a folder's runs, in memory that does not grow with their number."""

import itertools
import json
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy import special

from euler_jax import checks
from euler_jax.files import PathLike, checked_path
from euler_jax.results.dataset import run_coordinates, with_options
from euler_jax.results.variables import CURVE
from euler_jax.simulation import numbered
from euler_jax.stats.bands import measured, tail
from euler_jax.sweep.manifest import Manifest, seed_count
from euler_jax.sweep.reading import Piece, Reader

_STATISTICS = ["mean", "std", "low", "high"]
_MOST_CURVES = 8  # variables that are curves, for the size of a summary
Cell = tuple[int, int]


class _Moments(NamedTuple):
    """A sample's size, mean, and sum of squares about the mean."""

    size: int
    mean: Float[np.ndarray, "curves episodes"]
    squares: Float[np.ndarray, "curves episodes"]

    def merged(self, other: "_Moments | None") -> "_Moments":
        """Chan, Golub and LeVeque's update, which never subtracts two large sums."""
        if other is None:
            return self
        size, shift = self.size + other.size, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * (self.size * other.size / size)
        return _Moments(size, self.mean + shift * (other.size / size), squares)


def summary(folder: PathLike, *, level: float = 0.95, partial: bool = False) -> xr.Dataset:
    """The mean of each curve in a sweep's folder, with its standard deviation and its pointwise t interval.

    An environment is one instance, whose units are seeds; or a spec's sample of `instances`, whose units are the
    instances, each the mean of its seeds.

    Args:
        folder: The sweep's folder.
        level: The interval's coverage.
        partial: Whether an incomplete sweep will do.

    Returns:
        `regret`, `upper`, `lower` and the other curves, over (agent, environment, episode, statistic). The statistics
        are "mean", "std", "low" and "high". `over` names the unit, `units` counts them, `runs` counts the finished
        runs, and `broken` those that ever broke lower <= V* <= upper. It is NaN where no run with bounds is finished.
    """
    share, reader = 1 - tail(level), Reader(checked_path("folder", folder), checks.flag("partial", partial))
    tally = _Tally(reader.manifest)
    for piece in reader.pieces():
        tally.add(piece)
    return tally.dataset(share).assign_attrs(level=level)


def environments(manifest: Manifest) -> list[tuple[str, bool]]:
    """For each instance, the label of its environment and whether that is a sample."""
    return [(each.family or each.label, each.family is not None) for each in manifest.instances]


class _Tally:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._seeds = manifest, seed_count(manifest.seeds)
        groups = environments(manifest)
        self._groups = {group: index for index, group in enumerate(dict.fromkeys(groups))}
        self._environment = [self._groups[group] for group in groups]
        self._shape = len(manifest.agents), len(self._groups)
        size = 8 * (2 + len(_STATISTICS)) * _MOST_CURVES * len(manifest.options.checkpoints)
        checks.memory("the summary", size * self._shape[0] * self._shape[1], "run a smaller grid into this folder")
        self._names: list[str] = []
        self._open: dict[Cell, _Moments] = {}  # by agent and instance, until all its seeds are in
        self._closed: dict[Cell, _Moments] = {}  # by agent and environment
        self._runs, self._bounded, self._broken = np.zeros((3, *self._shape), np.int64)

    def add(self, piece: Piece) -> None:
        runs, seeds = piece.runs, piece.runs.sizes["seed"]
        self._names = [str(name) for name, variable in runs.data_vars.items() if variable.dims == CURVE]
        curves = [measured(runs[name]).values for name in self._names]
        means = np.stack([curve.mean(axis=2) for curve in curves], axis=2)
        squares = np.stack([curve.var(axis=2) * seeds for curve in curves], axis=2)
        first = runs["first_violation"].values
        bounded, broken = np.isfinite(first).sum(axis=2), (first > 0).sum(axis=2)
        for (row, agent), (column, instance) in itertools.product(enumerate(piece.agents), enumerate(piece.instances)):
            moments = _Moments(seeds, means[row, column].copy(), squares[row, column].copy())
            self._open[agent, instance] = moments = moments.merged(self._open.get((agent, instance)))
            self._runs[agent, self._environment[instance]] += seeds
            self._bounded[agent, self._environment[instance]] += bounded[row, column]
            self._broken[agent, self._environment[instance]] += broken[row, column]
            if moments.size == self._seeds:
                self._close(agent, instance)

    def _close(self, agent: int, instance: int) -> None:
        moments, cell = self._open.pop((agent, instance)), (agent, self._environment[instance])
        if self._manifest.instances[instance].family is not None:
            moments = _Moments(1, moments.mean, 0 * moments.mean)
        self._closed[cell] = moments.merged(self._closed.get(cell))

    def dataset(self, share: float) -> xr.Dataset:
        for cell in list(self._open):
            self._close(*cell)
        manifest, settings, units = self._manifest, self._manifest.options, np.zeros(self._shape, np.int64)
        table = np.full((len(self._names), *self._shape, len(settings.checkpoints), len(_STATISTICS)), np.nan)
        for cell, (size, mean, squares) in self._closed.items():
            spread = np.sqrt(squares / (size - 1)) if size > 1 else np.nan * mean
            half = special.stdtrit(size - 1, share) * spread / size**0.5
            table[:, *cell], units[cell] = np.stack([mean, spread, mean - half, mean + half], axis=-1), size
        pair, broken = ("agent", "environment"), np.where(self._bounded, self._broken, np.nan)
        recipes = {"agents": {agent.label: agent.recipe for agent in manifest.agents}}
        return xr.Dataset(
            {name: ((*pair, "episode", "statistic"), values) for name, values in zip(self._names, table, strict=True)}
            | {"units": (pair, units), "runs": (pair, self._runs), "broken": (pair, broken)},
            coords={
                "agent": [agent.label for agent in manifest.agents],
                "environment": numbered(label for label, _ in self._groups),
                "episode": settings.checkpoints,
                "statistic": _STATISTICS,
                "caveat": ("agent", [agent.caveat for agent in manifest.agents]),
                "over": ("environment", ["instance" if is_sample else "seed" for _, is_sample in self._groups]),
                **run_coordinates(settings.checkpoints, settings.planned_episodes, settings.leap),
            },
            attrs={"planned_episodes": settings.planned_episodes, "settings": json.dumps(recipes)}
            | {"missing_runs": manifest.runs.size - int(self._runs.sum())}
            | ({} if settings.leap is None else {"leap": settings.leap}),
        ).pipe(with_options)

"""Compute means and intervals over a folder's runs, in memory that does not grow with their number."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from euler_jax import checks
from euler_jax.files import PathLike, checked_path
from euler_jax.results.dataset import OF_INSTANCES, run_coordinates, with_options
from euler_jax.results.variables import CURVE
from euler_jax.runtime.batching import numbered
from euler_jax.stats.bands import half_width, tail
from euler_jax.stats.ranges import DescribedMean
from euler_jax.stats.unseen import margins_of
from euler_jax.sweep.manifest import Manifest, seed_count
from euler_jax.sweep.reading import Piece, Reader

_STATISTICS = ["mean", "std", "low", "high"]
_MOST_CURVES = 11  # the most variables that can be curves, which bounds a summary's size
Curves = Float[np.ndarray, "curves episodes"]


def summary(folder: PathLike, *, level: float = 0.95, partial: bool = False) -> xr.Dataset:
    """Compute the mean of each curve in a sweep's folder, with its standard deviation and its pointwise interval.

    An environment is either one instance, whose units are its seeds, or a sample of instances, whose units are the
    instances, each the mean of its seeds. The interval is that of `stats.confidence_band`.

    Args:
        folder: The sweep's folder, which is read one shard at a time.
        level: The interval's coverage.
        partial: Whether an incomplete sweep will do.

    Returns:
        `regret`, `upper`, `lower` and the other curves, over (agent, environment, episode, statistic). The statistics
        are "mean", "std", "low" and "high". `over` names the unit, `units` counts them, `runs` counts the finished
        runs, and `broken` those that ever broke lower <= V* <= upper. It is NaN where no run with bounds is finished.
        With `stop_at`, `stopped` counts the runs that met their stopping rule.

    Example:
        >>> import tempfile, euler_jax as ej
        >>> spec = {"episodes": 10, "seeds": 4, "agents": [{"name": "euler"}], "envs": [{"name": "river_swim"}]}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     status = ej.sweep.run(spec, folder)
        ...     ej.sweep.summary(folder)["regret"].dims
        ('agent', 'environment', 'episode', 'statistic')
    """
    tail(level)
    return summarise(Reader(checked_path("folder", folder), checks.flag("partial", partial)), level)


def summarise(reader: Reader, level: float) -> xr.Dataset:
    """Compute `summary` from a reader that is already open."""
    tally = _Tally(reader.manifest)
    with np.errstate(invalid="ignore"):  # a bound or a certificate may be infinite, and then has no deviation
        for piece in reader.pieces():
            tally.add(piece)
        return tally.dataset(level)


class Environments(NamedTuple):
    """The environments of a sweep: their labels, whether each is a sample, and the one that each instance is in."""

    labels: list[str]
    is_sample: list[bool]
    of_instance: np.ndarray

    @classmethod
    def of(cls, manifest: Manifest) -> "Environments":
        """Group a manifest's instances into environments."""
        found: dict[tuple[str, bool], int] = {}
        keys = ((each.family or each.label, each.family is not None) for each in manifest.instances)
        of_instance = np.array([found.setdefault(key, len(found)) for key in keys])
        return cls(numbered(label for label, _ in found), [is_sample for _, is_sample in found], of_instance)


class _Moments(NamedTuple):
    """A sample's size, its mean, and the sums of the squares and of the cubes of its deviations."""

    size: int
    mean: Curves
    squares: Curves
    cubes: Curves

    @classmethod
    def of(cls, sample: Float[np.ndarray, "units curves episodes"]) -> "_Moments":
        deviation = sample - (mean := sample.mean(axis=0))
        squared = deviation**2
        return cls(len(sample), mean, squared.sum(axis=0), (squared * deviation).sum(axis=0))

    def merged(self, other: "_Moments | None") -> "_Moments":
        """Join two samples by the pairwise update, which never subtracts two large sums."""
        if other is None:
            return self
        size = self.size + other.size
        own, others = self.size / size, other.size / size
        shift = other.mean - self.mean
        squares = self.squares + other.squares + size * own * others * shift**2
        cubes = self.cubes + other.cubes + size * own * others * (own - others) * shift**3
        cubes += 3 * shift * (own * other.squares - others * self.squares)
        mean = np.where(np.isfinite(shift), self.mean + others * shift, self.mean + other.mean)
        return _Moments(size, mean, squares, cubes)


class _Tally:
    """The moments and the counts of each agent on each environment, which grow a piece at a time."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._environments = Environments.of(manifest)
        self._shape = len(manifest.agents), len(self._environments.labels)
        size = 8 * (3 + len(_STATISTICS)) * _MOST_CURVES * len(manifest.options.checkpoints)
        checks.memory("the summary", size * self._shape[0] * self._shape[1], "run a smaller grid into this folder")
        self._curves: list[str] = []
        self._moments: dict[tuple[int, int], _Moments] = {}  # by agent and environment
        self._open: dict[tuple[int, int], _Moments] = {}  # by agent and sampled instance, until all its seeds are in
        self._counts = {name: np.zeros(self._shape, np.int64) for name in ("runs", "bounded", "broken", "stopped")}
        self._of_instances = {name: np.full(len(manifest.instances), np.nan) for name in OF_INSTANCES}

    def add(self, piece: Piece) -> None:
        """Add the runs of a piece to the moments and the counts."""
        runs = piece.runs
        environments = self._environments.of_instance[piece.instances]
        for name, numbers in self._of_instances.items():
            numbers[piece.instances] = runs[name].values
        first = runs["first_violation"].values
        flags = {"runs": np.ones(first.shape, bool), "bounded": np.isfinite(first), "broken": first > 0}
        if "stopped_at" in runs:
            flags["stopped"] = np.isfinite(runs["stopped_at"].values)
        for name, flag in flags.items():
            np.add.at(self._counts[name], np.ix_(np.array(piece.agents), environments), flag.sum(axis=2))

        self._curves = self._curves or [str(name) for name, found in runs.data_vars.items() if found.dims == CURVE]
        has_all_seeds = runs.sizes["seed"] == seed_count(self._manifest.seeds)
        for row, agent in enumerate(piece.agents):
            curves = np.stack([runs[name].values[row] for name in self._curves], axis=2)  # [instance, seed, ...]
            for environment in np.unique(environments).tolist():
                columns = np.flatnonzero(environments == environment)
                if not self._environments.is_sample[environment]:
                    self._add_units(agent, environment, curves[columns[0]])
                elif has_all_seeds:
                    self._add_units(agent, environment, curves[columns].mean(axis=1))
                else:
                    for column in columns:
                        self._add_seeds(agent, piece.instances[column], curves[column])

    def _add_units(self, agent: int, environment: int, units: np.ndarray) -> None:
        self._moments[agent, environment] = _Moments.of(units).merged(self._moments.get((agent, environment)))

    def _add_seeds(self, agent: int, instance: int, seeds: np.ndarray) -> None:
        self._open[agent, instance] = moments = _Moments.of(seeds).merged(self._open.get((agent, instance)))
        if moments.size == seed_count(self._manifest.seeds):
            self._close(agent, instance)

    def _close(self, agent: int, instance: int) -> None:
        self._add_units(agent, self._environments.of_instance[instance], self._open.pop((agent, instance)).mean[None])

    def dataset(self, level: float) -> xr.Dataset:
        """Return the summary of the runs that were added."""
        for agent, instance in list(self._open):
            self._close(agent, instance)
        manifest, options = self._manifest, self._manifest.options
        curves = self._curves or ["regret"]
        units = np.zeros(self._shape, np.int64)
        table = np.full((len(curves), *self._shape, len(options.checkpoints), len(_STATISTICS)), np.nan)
        for cell, (size, mean, squares, cubes) in self._moments.items():
            deviation = np.sqrt(squares / (size - 1)) if size > 1 else np.nan * mean
            half = half_width(size, squares, cubes, tail(level))
            table[:, *cell] = np.stack([mean, deviation, mean - half, mean + half], axis=-1)
            units[cell] = size
        counts = {"units": units, "runs": self._counts["runs"]}
        counts["broken"] = np.where(self._counts["bounded"], self._counts["broken"], np.nan)
        if options.stop_at is not None:
            counts["stopped"] = self._counts["stopped"]
        attributes = {
            "planned_episodes": options.planned_episodes,
            "settings": json.dumps({"agents": {agent.label: agent.recipe for agent in manifest.agents}}),
            "missing_runs": manifest.runs.size - int(self._counts["runs"].sum()),
            "level": level,
        }
        pair = "agent", "environment"
        by_environment = pd.DataFrame(self._of_instances).groupby(self._environments.of_instance)
        summary = xr.Dataset(
            {name: ((*pair, "episode", "statistic"), values) for name, values in zip(curves, table, strict=True)}
            | {name: (pair, values) for name, values in counts.items()},
            coords={
                "agent": [agent.label for agent in manifest.agents],
                "environment": self._environments.labels,
                "episode": options.checkpoints,
                "statistic": _STATISTICS,
                "caveat": ("agent", [agent.caveat for agent in manifest.agents]),
                "optimal_value": ("environment", np.asarray(by_environment["optimal_value"].mean())),
                "largest_regret": ("environment", np.asarray(by_environment["largest_regret"].max())),
                "value_span": ("environment", np.asarray(by_environment["value_span"].max())),
                "over": ("environment", np.where(self._environments.is_sample, "instance", "seed")),
                **run_coordinates(options.checkpoints, options.planned_episodes, options.leap, options.stop_at),
            },
            attrs=attributes if options.leap is None else attributes | {"leap": options.leap},
        ).pipe(with_options)
        count, sampled = summary["units"].variable.clip(min=1), summary["over"].variable == "instance"
        for name in curves:
            mean, _, _, high = (summary[name].sel(statistic=each, drop=True) for each in _STATISTICS)
            ends = margins_of(DescribedMean(mean, mean.coords, {}), count, sampled, tail(level)).ends(mean, high - mean)
            summary[name].loc[..., "low"], summary[name].loc[..., "high"] = ends
        return summary

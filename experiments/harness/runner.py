"""Run the experiments' simulations at the chosen size, and cache their results."""

import functools
import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import xarray as xr

import euler_jax as ej
from euler_jax.agents.catalogue import is_built_in, recipe
from euler_jax.agents.identity import without_addresses
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan.trial import signature
from euler_jax.engine.shapes import Shape
from experiments.harness import study

Size = TypeVar("Size")
ROUGH_LEAP = 0.3  # enough to find where a peak lies
_LIBRARIES = ("euler-jax", "jax", "jaxlib", "llvmlite", "numpy", "scipy")
_AFTER_SIMULATION = ("cli", "plots", "stats")  # parts of the package on which no kept number depends


@dataclass(frozen=True)
class Runner:
    """Runs simulations, and caches each in `folder` under a hash of everything that its numbers depend on.

    Experiments count seeds from 0, and `first_seed` is added to them here.
    """

    folder: Path
    quick: bool = False
    seed_factor: int = 1
    workers: int | None = None
    after_each: Callable[[], object] = lambda: None  # called when a simulation has been run and kept
    first_seed: int = 0
    progress: bool = True
    _identities: dict[Any, list[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def size(self, full: Size, quick: Size) -> Size:
        """Choose between a full-size setting and its quick counterpart."""
        return quick if self.quick else full

    def seeds(self, full: int = 64, quick: int = 32) -> int:
        """Return the number of seeds to run."""
        return self.seed_factor * self.size(full, quick)

    def generator(self) -> np.random.Generator:
        """Return a random generator for drawing models."""
        return np.random.default_rng(self.first_seed)

    @property
    def leap(self) -> float:
        """The leaping tolerance of the runs that are reported."""
        return self.size(0.05, 0.15)

    @property
    def trial_leap(self) -> float:
        """The leaping tolerance of the runs that only choose an instance."""
        return self.size(0.15, ROUGH_LEAP)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that two runs must share to belong in one report."""
        sizes = {"quick": self.quick, "seed_factor": self.seed_factor}
        return {**sizes, "study": study.NUMBER, "first_seed": self.first_seed, **_software()}

    def simulate(
        self, agents: Mapping[str, ej.agents.Agent], mdps: Sequence[ej.MDP], episodes: int, seeds: range, **options: Any
    ) -> xr.Dataset:
        """Call `ej.simulate`, unless its result is in the cache."""
        return self._simulate_cached(_keep_everything, agents, mdps, episodes, seeds, options)

    def final_regret(
        self, agent: ej.agents.Agent, mdps: Sequence[ej.MDP], episodes: int, seeds: range, leap: float
    ) -> xr.DataArray:
        """Return the final regret, over (instance, seed), of leaping runs that are planned for their length."""
        options = {"checkpoints": [episodes], "leap": leap}
        return self._simulate_cached(_final_regret, {"agent": agent}, mdps, episodes, seeds, options)["regret"]

    def search(
        self, agent: ej.agents.Agent, family: Callable[[np.ndarray], ej.MDP], parameters: int, **options: Any
    ) -> ej.MDP:
        """Return the model that `ej.worst_mdp` finds. Noise depends on the model, so each search has its own."""
        probes = [family(vector) for vector in np.random.default_rng(0).normal(0, 2, (4, parameters))]
        described_options = {
            name: inspect.getsource(value) if callable(value) else value for name, value in options.items()
        }

        def find() -> xr.Dataset:
            search_options = {
                "family": family,
                "parameters": parameters,
                "seed": self.first_seed,
                "workers": self.workers,
            }
            found = ej.worst_mdp(agent, seeds=8, progress=self.progress, **search_options, **options)
            return xr.Dataset({"vector": ("parameter", found.vector)})

        return family(
            self._cached(find, {"agent": agent}, probes, ["search", self.first_seed, described_options])[
                "vector"
            ].values
        )

    def _simulate_cached(
        self,
        select: Callable[[xr.Dataset], xr.Dataset],
        agents: Mapping[str, ej.agents.Agent],
        mdps: Sequence[ej.MDP],
        episodes: int,
        seeds: range,
        options: dict[str, Any],
    ) -> xr.Dataset:
        seeds = range(self.first_seed + seeds.start, self.first_seed + seeds.stop, seeds.step)

        def run() -> xr.Dataset:
            return select(
                ej.simulate(agents, mdps, episodes, seeds, workers=self.workers, progress=self.progress, **options)
            )

        return self._cached(run, agents, mdps, [select.__name__, episodes, repr(seeds), options])

    def _cached_identity(self, agent: ej.agents.Agent, mdps: Sequence[ej.MDP]) -> list[Any]:
        """Remember `_identity`, because tracing a custom agent can take longer than running it."""
        key = agent, frozenset(map(Shape.of, mdps))
        if key not in self._identities:
            self._identities[key] = _identity(agent, mdps)
        return self._identities[key]

    def _cached(
        self, run: Callable[[], xr.Dataset], agents: Mapping[str, ej.agents.Agent], mdps: Sequence[ej.MDP], details: Any
    ) -> xr.Dataset:
        """Load the result of `run` from the cache, or compute and store it."""
        request = {
            "agents": [(label, self._cached_identity(agent, mdps)) for label, agent in agents.items()],
            "mdps": [(mdp.label, mdp.fingerprint) for mdp in mdps],
            "runs": details,
            **_software(),
        }
        path = self.folder / f"{_digest([json.dumps(request, sort_keys=True).encode()])}.nc"
        if path.exists():
            try:
                return ej.load(path)
            except ej.InputError as error:
                print(f"{error}. Running it again.", file=sys.stderr)
        ej.save(result := run(), path, overwrite=True)
        self.after_each()
        return result


def _keep_everything(result: xr.Dataset) -> xr.Dataset:
    return result


def _final_regret(result: xr.Dataset) -> xr.Dataset:
    """Keep only the final regret. Hundreds of these are cached, and each variable in a file takes time to read."""
    return result[["regret"]].isel(agent=0, episode=-1).reset_coords(drop=True).drop_vars("instance")


def _identity(agent: ej.agents.Agent, mdps: Sequence[ej.MDP]) -> list[Any]:
    """Identify an agent. The package's hash does not cover custom code, so that is identified by its traced program."""
    shapes = [] if is_built_in(agent) else dict.fromkeys(map(Shape.of, mdps))
    with pinned_settings(x64=False):
        signatures = [signature(agent, shape.setting()) for shape in shapes]
    return [without_addresses(json.dumps(recipe(agent))), agent.caveat(), *signatures]


@functools.cache
def _software() -> dict[str, str]:
    """Return the versions of the libraries, a hash of the package's code, and the kind of device."""
    root = Path(ej.__file__).parent
    files = (path for path in sorted(root.rglob("*.py")) if path.relative_to(root).parts[0] not in _AFTER_SIMULATION)
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    return versions | {"code": _digest(path.read_bytes() for path in files), "device": jax.devices()[0].device_kind}


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:20]

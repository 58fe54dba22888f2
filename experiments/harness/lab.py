"""How large the experiments are, and the simulations that have already been run."""

import functools
import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import jax
import xarray as xr

import euler_jax as ej
from euler_jax.agents.catalogue import is_built_in, recipe
from euler_jax.agents.identity import without_addresses
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan.trial import signature
from euler_jax.engine.tables import Shape

Size = TypeVar("Size")
_LIBRARIES = ("euler-jax", "jax", "jaxlib", "llvmlite", "numpy", "scipy")
_AFTER_SIMULATION = ("cli", "plots", "stats")  # parts of the package on which no kept number depends


@dataclass(frozen=True)
class Lab:
    """Runs simulations, and keeps each in `folder` under a hash of everything that its numbers depend on."""

    folder: Path
    quick: bool = False
    seed_factor: int = 1
    workers: int | None = None
    after_each: Callable[[], object] = lambda: None  # called when a simulation has been run and kept

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def seeds(self, full: int = 64, quick: int = 32) -> int:
        return self.seed_factor * self.size(full, quick)

    @property
    def leap(self) -> float:
        return self.size(0.03, 0.1)

    @property
    def trial_leap(self) -> float:
        """The tolerance of runs that only choose an instance."""
        return self.size(0.1, 0.3)

    @property
    def settings(self) -> dict[str, Any]:
        """What two runs must share to belong in one report."""
        return {"quick": self.quick, "seed_factor": self.seed_factor, **_software()}

    def simulate(
        self, agents: Mapping[str, ej.agents.Agent], mdps: Sequence[ej.MDP], episodes: int, seeds: range, **options: Any
    ) -> xr.Dataset:
        """`ej.simulate`, unless its result has been kept."""
        return self._kept(_whole, agents, mdps, episodes, seeds, options)

    def final_regret(
        self, agent: ej.agents.Agent, mdps: Sequence[ej.MDP], episodes: int, seeds: range, leap: float
    ) -> xr.DataArray:
        """The regret over (instance, seed) at the end of leapt runs that were planned for their length."""
        options = {"checkpoints": [episodes], "leap": leap}
        return self._kept(_final_regret, {"agent": agent}, mdps, episodes, seeds, options)["regret"]

    def _kept(
        self,
        part: Callable[[xr.Dataset], xr.Dataset],
        agents: Mapping[str, ej.agents.Agent],
        mdps: Sequence[ej.MDP],
        episodes: int,
        seeds: range,
        options: dict[str, Any],
    ) -> xr.Dataset:
        request = {
            "agents": [(label, _identity(agent, mdps)) for label, agent in agents.items()],
            "mdps": [(mdp.label, mdp.fingerprint) for mdp in mdps],
            "runs": [part.__name__, episodes, repr(seeds), options],
            **_software(),
        }
        path = self.folder / f"{_digest([json.dumps(request, sort_keys=True).encode()])}.nc"
        if path.exists():
            try:
                return ej.load(path)
            except ej.InputError as error:
                print(f"{error}. Running it again.", file=sys.stderr)
        result = part(ej.simulate(agents, mdps, episodes, seeds, workers=self.workers, **options))
        ej.save(result, path, overwrite=True)
        self.after_each()
        return result


def _whole(result: xr.Dataset) -> xr.Dataset:
    return result


def _final_regret(result: xr.Dataset) -> xr.Dataset:
    """Hundreds of these are kept, and a file takes time for each variable."""
    return result[["regret"]].isel(agent=0, episode=-1).reset_coords(drop=True).drop_vars("instance")


def _identity(agent: ej.agents.Agent, mdps: Sequence[ej.MDP]) -> list[Any]:
    """The package's hash does not cover an agent or plug-in of one's own, so that is known by what it computes."""
    shapes = [] if is_built_in(agent) else dict.fromkeys(map(Shape.of, mdps))
    with pinned_settings(x64=False):
        signatures = [signature(agent, shape.setting()) for shape in shapes]
    return [without_addresses(json.dumps(recipe(agent))), agent.caveat(), *signatures]


@functools.cache
def _software() -> dict[str, str]:
    root = Path(ej.__file__).parent
    files = (path for path in sorted(root.rglob("*.py")) if path.relative_to(root).parts[0] not in _AFTER_SIMULATION)
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    return versions | {"code": _digest(path.read_bytes() for path in files), "device": jax.devices()[0].device_kind}


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:20]

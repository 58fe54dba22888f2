"""Build a result: its arrays, its labels, and the coordinates that describe its runs.

Both `simulate` and loading a sweep's folder end here.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.agents.catalogue import AGENTS
from euler_jax.results.variables import BY_STEP, CURVE, OF_COUNTS, RECORDS, REPORT, Variable, variables_of

Recipe = Mapping[str, Any]

SIZES = ("states", "actions", "horizon")
OF_INSTANCES = ("optimal_value", "largest_regret", "value_span")  # coordinates that are computed from each model
SHARED_OPTIONS = ("bonus_scale", "delta")  # Adding to these could take a name that users' programs already use.
_SIZED_BY = {"step": "horizon", "state": "states", "next_state": "states", "action": "actions"}
_KIND_KEYS = ("name", "import", "file", "gymnasium")
_EVERY_VARIABLE = variables_of(RECORDS, leaps=True, epsilons=1, stops=True, by_step=True)
_RESERVED = {  # the same whatever was recorded, so that an option always has the same name
    *_EVERY_VARIABLE,
    *(dim for variable in _EVERY_VARIABLE.values() for dim in variable.dims),
    *("caveat", "guaranteed", "backend", "width", "finished", "planned_episodes", "leap", "stop_at", "scatter_only"),
    *(*OF_INSTANCES, *SIZES),
    *("episodes", "device", "settings", "versions", "format"),  # attributes, which can be read as result.device
    *("centre", "low", "high", "quantile"),  # of a statistic
    *("environment", "statistic", "curve", "mean", "std", "units", "runs", "broken", "over"),  # of a sweep's summary
}


class Sized(Protocol):
    """Anything with a model's sizes: an MDP, a batch of them, or a sweep's record of one."""

    @property
    def states(self) -> int: ...
    @property
    def actions(self) -> int: ...
    @property
    def horizon(self) -> int: ...


def blank_arrays(
    variables: Mapping[str, Variable], curve: Sequence[int], instances: Collection[Sized], what: str, cure: str
) -> dict[str, np.ndarray]:
    """Allocate a result's arrays with room for the largest instance, or refuse if they would not fit in memory.

    Args:
        variables: The arrays' declarations.
        curve: The numbers of agents, instances, seeds and checkpoints.
        instances: The models, or one for each size.
        what: The subject of the refusal.
        cure: Its advice.
    """
    sizes = {dim: max(getattr(each, name) for each in instances) for dim, name in _SIZED_BY.items()}
    sizes |= zip(CURVE, curve, strict=True)
    for variable in variables.values():
        sizes |= zip(variable.dims[::-1], variable.sizes[::-1], strict=False)
    shapes = {name: [sizes[dim] for dim in variable.dims] for name, variable in variables.items()}
    size = sum(math.prod(shapes[name]) * np.dtype(variable.dtype).itemsize for name, variable in variables.items())
    checks.memory(what, size, cure)
    return {name: np.full(shapes[name], variable.blank, variable.dtype) for name, variable in variables.items()}


def labelled_dataset(
    variables: Mapping[str, Variable],
    arrays: Mapping[str, np.ndarray],
    *,
    caveats: Mapping[str, str],
    instances: Sequence[str],
    sizes: ArrayLike,
    seeds: np.ndarray,
    episodes: np.ndarray,
    epsilons: Sequence[float],
    of_instances: Mapping[str, np.ndarray],
    backend: np.ndarray,
    width: np.ndarray,
    planned_episodes: int | str,
    leap: float | None,
    stop_at: float | None = None,
) -> xr.Dataset:
    """Wrap a result's arrays in a Dataset with their labels.

    Args:
        variables: The arrays' declarations.
        arrays: Their values.
        caveats: Each agent's caveat, by its label.
        instances: The instances' labels.
        sizes: Their states, actions and horizon, of shape [instance, 3].
        seeds, episodes, epsilons: The labels of those dimensions.
        of_instances: The coordinates in `OF_INSTANCES`, by name.
        backend, width: How each [agent, instance] was run.
        planned_episodes, leap, stop_at: See `run_coordinates`.
    """
    dataset = xr.Dataset({name: (each.dims, arrays[name], each.attributes) for name, each in variables.items()})
    coordinates: dict[Any, Any] = {dim: np.arange(size) for dim, size in dataset.sizes.items() if dim not in CURVE}
    if epsilons:
        coordinates["epsilon"] = list(epsilons)
    coordinates |= {
        "seed": seeds,
        "episode": episodes,
        "caveat": ("agent", list(caveats.values())),
        **{name: ("instance", numbers) for name, numbers in of_instances.items()},
        "backend": (("agent", "instance"), backend.astype(str)),
        "width": (("agent", "instance"), width),
        **{name: ("instance", column) for name, column in zip(SIZES, np.transpose(sizes), strict=True)},
        "agent": list(caveats),
        "instance": np.asarray(instances),
    }
    return dataset.assign_coords(coordinates | run_coordinates(episodes, planned_episodes, leap, stop_at))


def run_coordinates(
    episodes: ArrayLike, planned_episodes: int | str, leap: float | None, stop_at: float | None = None
) -> dict[str, Any]:
    """Describe how runs were made, as coordinates: `xr.concat` joins those, but keeps only the first attributes.

    Args:
        episodes: The checkpoints.
        planned_episodes: The K that agents were told, or "each" if it equals the checkpoint.
        leap: The leaping tolerance. Exact runs have None, and their coordinate is a tolerance of 0.
        stop_at: The accuracy at which runs stop. Runs with no stopping rule have None, and their coordinate is 0.
    """
    planned = ("episode", np.array(episodes)) if planned_episodes == "each" else planned_episodes
    return {"planned_episodes": planned, "leap": float(leap or 0), "stop_at": float(stop_at or 0)}


def only_by_step(result: xr.Dataset) -> xr.Dataset:
    """Let the counts by step replace their totals, for a result in which every run keeps its counts by step."""
    twins = {name + BY_STEP: name for name in OF_COUNTS if name + BY_STEP in result}
    return result.drop_vars(twins.values()).rename_vars(twins)


def with_options(result: xr.Dataset, *, trusted: bool = True) -> xr.Dataset:
    """Add the options of agents and instances as coordinates, from the recipes in the attribute `settings`.

    xarray will not join results of which only some have a coordinate. So the options that most agents share are in
    every result, and any other only where it varies within one kind of agent or environment. `guaranteed` marks the
    built-in agents that have a guarantee and no caveat.

    Args:
        result: A result, or a selection from one.
        trusted: Whether the recipes describe these runs. If not, only the shared options are added, as NaN.
    """
    settings = json.loads(result.attrs["settings"]) if trusted else {}
    coordinates = {}
    for name, dim, by_label in _options(settings.get("agents", {}), settings.get("instances", {})):
        if dim in result.coords and name not in result.variables and name not in result.dims:
            labels = result[dim].variable
            values = _column([by_label.get(label) for label in labels.values.ravel().tolist()])
            coordinates[name] = labels.dims, values.reshape(labels.shape)
    if "caveat" in result.coords and "agent" in result.coords and "guaranteed" not in result.variables:
        labels, recipes = result["agent"].variable, settings.get("agents", {})
        proved = [_has_guarantee(recipes.get(label, {})) for label in labels.values.ravel().tolist()]
        coordinates["guaranteed"] = labels.copy(data=np.reshape(proved, labels.shape)) & (
            result["caveat"].variable == ""
        )
    return result.assign_coords(coordinates)


def _has_guarantee(recipe: Recipe) -> bool:
    """Tell whether an agent is a built-in one whose paper proves a guarantee with probability 1 - delta."""
    is_ours = recipe.get("name") in AGENTS and recipe.keys() == {"name", "options"}
    return is_ours and "delta" in recipe["options"] and all(map(_is_scalar, recipe["options"].values()))


def _options(
    agents: Mapping[str, Recipe], instances: Mapping[str, Recipe]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each coordinate's name, dimension and values by label. A reserved name gets its dimension as a prefix."""
    of_agents = dict.fromkeys([*SHARED_OPTIONS, *_varying(agents.values())])
    # A result has the sizes already. A seed tells a sample's members apart, and is no axis to plot against.
    of_instances = _varying(instances.values(), skip=(*SIZES, "seed"))
    for dim, recipes, names, others in (
        ("agent", agents, of_agents, set(of_instances) - set(SHARED_OPTIONS)),
        ("instance", instances, of_instances, of_agents),
    ):
        for name in names:
            taken = name in _RESERVED or name in others or name.startswith((REPORT, "agent_", "instance_"))
            values = {label: _given(recipe).get(name) for label, recipe in recipes.items()}
            scalars = {label: value for label, value in values.items() if _is_scalar(value)}
            yield f"{dim}_{name}" if taken else name, dim, scalars


def _given(recipe: Recipe) -> Mapping[str, Any]:
    """Return a recipe's options, with the arguments of the user's function if a sweep built it with one."""
    options = recipe.get("options", {})
    return recipe["arguments"] | options if "arguments" in recipe else options


def _varying(recipes: Collection[Recipe], skip: Collection[str] = ()) -> list[str]:
    """List the scalar options that differ between two recipes of the same kind."""
    kinds = defaultdict(list)
    for recipe in recipes:
        if "options" in recipe:  # nothing is known of how a model from arrays was made
            kinds[next(filter(None, map(recipe.get, _KIND_KEYS)), "")].append(_given(recipe))
    found = {}
    for members in kinds.values():
        for name in dict.fromkeys(name for options in members for name in options):
            if name in skip or not name.isidentifier():
                continue
            values = [options.get(name) for options in members]
            if values.count(values[0]) < len(values) and all(map(_is_scalar, values)):
                found[name] = None
    return list(found)


def _is_scalar(value: Any) -> bool:
    """Rule out lists, plug-ins, text that netCDF cannot hold, and text with a function's address."""
    if isinstance(value, str):
        return value.isprintable() and " at 0x" not in value
    return not isinstance(value, list | dict)


def _column(values: list[Any]) -> np.ndarray:
    """Make a coordinate's array. An option that is None or absent becomes NaN among numbers, and empty among text."""
    if all(isinstance(value, float | None) or (isinstance(value, int) and abs(value) <= 2**53) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array(["" if value is None else str(value) for value in values])

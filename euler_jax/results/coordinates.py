"""Options as coordinates, so that regret against a bonus scale or a gap is one line.

xarray will not join results of which only some have a coordinate. So the options that most agents share are in every
result, and any other only where it varies within one kind, which leaves a comparison of kinds with none.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from euler_jax.results.variables import RECORDS, REPORT, variables_of

Recipe = Mapping[str, Any]
SHARED = ("bonus_scale", "delta")  # for good: one more would be a name that users' programs could no longer use
_SIZES = ("states", "actions", "horizon")  # a result has the model's own already
_KIND = ("name", "import", "file", "gymnasium")
_VARIABLES = variables_of(RECORDS, leaps=True, epsilons=1)
_TAKEN = {  # whatever was recorded, so that an option has one name
    *_VARIABLES,
    *(dim for variable in _VARIABLES.values() for dim in variable.dims),
    *("caveat", "optimal_value", "backend", "width", "finished", *_SIZES),
    *("episodes", "planned_episodes", "leap", "device", "settings", "versions", "format"),  # read as result.leap
    *("centre", "low", "high", "quantile"),  # of a statistic
    *("environment", "statistic", "curve", "mean", "std", "units", "runs", "broken", "over"),  # of a sweep's summary
}


def with_options(result: xr.Dataset, *, trusted: bool = True) -> xr.Dataset:
    """The result, or a selection from one, with coordinates from the recipes in its attribute `settings`.

    Recipes that are not `trusted` give only the shared options, as NaN.
    """
    settings = json.loads(result.attrs["settings"]) if trusted else {}
    coordinates = {}
    for name, dim, by_label in _options(settings.get("agents", {}), settings.get("instances", {})):
        if dim in result.coords and name not in result.variables and name not in result.dims:
            labels = result[dim].variable
            values = _column([by_label.get(label) for label in labels.values.flat])
            coordinates[name] = labels.dims, values.reshape(labels.shape)
    return result.assign_coords(coordinates)


def _options(
    agents: Mapping[str, Recipe], instances: Mapping[str, Recipe]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each coordinate's name, dimension and values by label. A name that is taken has its dimension before it."""
    of_agents = dict.fromkeys([*SHARED, *_varying(agents.values())])
    # Seeds tell a sample's members apart, and are no axis to plot against.
    of_instances = [name for name in _varying(instances.values()) if name not in (*_SIZES, "seed")]
    for dim, recipes, names, others in (
        ("agent", agents, of_agents, set(of_instances) - set(SHARED)),
        ("instance", instances, of_instances, of_agents),
    ):
        for name in names:
            taken = name in _TAKEN or name in others or name.startswith((REPORT, "agent_", "instance_"))
            values = {label: _given(recipe).get(name) for label, recipe in recipes.items()}
            scalars = {label: value for label, value in values.items() if _is_scalar(value)}
            yield f"{dim}_{name}" if taken else name, dim, scalars


def _given(recipe: Recipe) -> dict[str, Any]:
    """In a sweep, a user's function that builds an agent has arguments of its own."""
    return {**recipe.get("arguments", {}), **recipe.get("options", {})}


def _varying(recipes: Collection[Recipe]) -> list[str]:
    kinds: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for recipe in recipes:
        if "options" in recipe:  # nothing is known of how a model from arrays was made
            kinds[next((recipe[key] for key in _KIND if key in recipe), "")].append(_given(recipe))
    found = {}
    for members in kinds.values():
        for name in dict.fromkeys(name for options in members for name in options):
            values = [options.get(name) for options in members]
            if name.isidentifier() and all(map(_is_scalar, values)) and len(set(values)) > 1:
                found[name] = None
    return list(found)


def _is_scalar(value: Any) -> bool:
    """Not a list or a plug-in, nor text that netCDF cannot hold or that has a function's address."""
    if isinstance(value, str):
        return value.isprintable() and " at 0x" not in value
    return not isinstance(value, list | dict)


def _column(values: list[Any]) -> np.ndarray:
    """None, which also stands for an option that is lacking, is NaN among numbers and empty among text."""
    if all(isinstance(value, float | None) or (isinstance(value, int) and abs(value) <= 2**53) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array(["" if value is None else str(value) for value in values])

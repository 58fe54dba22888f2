"""Options as coordinates, so that regret against a bonus scale or a gap is one line."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from euler_jax.results.variables import RECORDS, REPORT, variables_of

Recipes = Iterable[Mapping[str, Any]]
_SIZES = ("states", "actions", "horizon")
_VARIABLES = variables_of(RECORDS, leaps=True, epsilons=1)
_TAKEN = {  # whatever was recorded, so that an option has one name
    *_VARIABLES,
    *(dim for variable in _VARIABLES.values() for dim in variable.dims),
    *("caveat", "optimal_value", "backend", "width", "finished", *_SIZES),
    *("episodes", "planned_episodes", "leap", "device", "settings", "versions", "format"),  # read as result.leap
    *("centre", "low", "high", "quantile"),  # of a statistic
}


def option_coordinates(agents: Recipes, instances: Recipes) -> dict[str, tuple[str, np.ndarray]]:
    """Each option that varies within one kind of agent or of instance, along that dimension.

    xarray will not join results whose coordinates differ, so a comparison of different kinds gets none. A name that a
    result could hold for another reason has its dimension before it: `agent_epsilon`, `instance_seed`.
    """
    found = {"agent": _varying(agents), "instance": _varying(instances)}
    for size in _SIZES:  # the model's own, which the result has already
        found["instance"].pop(size, None)
    taken = _TAKEN | (found["agent"].keys() & found["instance"].keys())
    return {
        f"{dim}_{name}" if name in taken or name.startswith((REPORT, "agent_", "instance_")) else name: (dim, values)
        for dim, options in found.items()
        for name, values in options.items()
    }


def _varying(recipes: Recipes) -> dict[str, np.ndarray]:
    plain = json.loads(json.dumps(list(recipes), default=repr))  # as a sweep's folder holds them
    if not all("options" in recipe for recipe in plain):  # nothing is known of how a model from arrays was made
        return {}
    options = [recipe["options"] for recipe in plain]
    seen: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for recipe, own in zip(plain, options, strict=True):
        for name, value in own.items():
            seen[name, recipe.get("name", recipe.get("import"))].add(repr(float(value) if _is_number(value) else value))
    names = dict.fromkeys(name for (name, _), values in seen.items() if len(values) > 1 and name.isidentifier())
    columns = {name: [own.get(name) for own in options] for name in names}
    return {name: _column(values) for name, values in columns.items() if all(map(_is_scalar, values))}


def _is_number(value: Any) -> bool:
    """Whether a float holds it exactly."""
    return type(value) is float or (type(value) is int and abs(value) <= 2**53)


def _is_scalar(value: Any) -> bool:
    """Not a list or a plug-in, nor text that netCDF cannot hold or that has a function's address."""
    if isinstance(value, str):
        return value.isprintable() and " at 0x" not in value
    return not isinstance(value, list | dict)


def _column(values: list[Any]) -> np.ndarray:
    """None, which also stands for an option that is lacking, is NaN among numbers and empty among text."""
    if all(value is None or _is_number(value) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    if all(isinstance(value, bool) for value in values):
        return np.array(values)
    return np.array(["" if value is None else str(value) for value in values])

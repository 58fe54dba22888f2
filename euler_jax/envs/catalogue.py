"""Environments by name, and the record of how each instance was made."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from euler_jax import checks, naming
from euler_jax.checks import InputError
from euler_jax.mdp import MDP
from euler_jax.mdp.names import brief

Options = ParamSpec("Options")
FAMILIES: dict[str, Callable[..., MDP]] = {}
MOST_INSTANCES = 1_000_000
_BYTES_AN_OUTCOME, _BYTES_A_MODEL = 40, 2000


def family(build: Callable[Options, MDP]) -> Callable[Options, MDP]:
    """List a function in the catalogue, and have its models carry their label and recipe."""
    name, signature = build.__name__, inspect.signature(build)
    defaults = {option: parameter.default for option, parameter in signature.parameters.items()}

    @functools.wraps(build)
    def labelled(*args: Options.args, **kwargs: Options.kwargs) -> MDP:
        checks.options(name, kwargs, defaults)
        mdp = build(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        options = defaults | {option: np.asarray(value).tolist() for option, value in given.items()}
        shown = {option: brief(value) for option, value in options.items() if value != defaults[option]}
        return dataclasses.replace(mdp, name=naming.label(name, shown, {}), recipe={"name": name, "options": options})

    FAMILIES[name] = labelled
    return labelled


def names() -> list[str]:
    """The names that `make` knows."""
    return sorted(FAMILIES)


def make(name: str, /, **options: Any) -> MDP:
    """Build an environment from its name and options."""
    return FAMILIES[checks.choice("environment", name, names())](**options)


def instances(name: str, count: int, /, *, seed: int = 0, **options: Any) -> list[MDP]:
    """`count` instances of a random family, with seeds `seed`, `seed` + 1, ... Each is what `make` gives alone."""
    random = [known for known in names() if "seed" in inspect.signature(FAMILIES[known]).parameters]
    if checks.choice("environment", name, names()) not in random:
        raise InputError(f"{name} has only one instance; use make, or choose from {', '.join(random)}")
    count, seed = checks.whole("count", count, most=MOST_INSTANCES), checks.whole("seed", seed, least=0)
    first = make(name, seed=seed, **options)
    size = count * (_BYTES_A_MODEL + _BYTES_AN_OUTCOME * len(first.outcomes.successor))
    checks.memory(f"a list of {count:,} such instances", size, "ask for fewer")
    return [first, *(make(name, seed=seed + offset, **options) for offset in range(1, count))]

"""Environments by name, and the record of how each instance was made."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from euler_jax import checks, naming
from euler_jax.mdp import MDP

Options = ParamSpec("Options")
FAMILIES: dict[str, Callable[..., MDP]] = {}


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
        return dataclasses.replace(
            mdp, name=naming.label(name, options, defaults), recipe={"name": name, "options": options}
        )

    FAMILIES[name] = labelled
    return labelled


def names() -> list[str]:
    """The names that `make` knows."""
    return sorted(FAMILIES)


def make(name: str, /, **options: Any) -> MDP:
    """Build an environment from its name and options."""
    return FAMILIES[checks.choice("environment", name, names())](**options)

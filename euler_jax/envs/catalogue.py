"""Find environments by name, and record how each instance was made."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np

from euler_jax import checks, files
from euler_jax.checks import InputError
from euler_jax.io import SETTINGS, SUFFIXES
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import build_in_chunks
from euler_jax.mdp.names import brief, label_with_options

Options = ParamSpec("Options")
FAMILIES: dict[str, Callable[..., MDP]] = {}
_BATCH_BUILDERS: dict[str, Callable[..., MDPBatch]] = {}
MOST_INSTANCES = 1_000_000
MOST_CELLS = 1_000_000  # in a gridworld's map
# The options of files and of Gymnasium whose value is a list.
LIST_OPTIONS = ("reward_range", "start", "start_sequence", "terminal_reward", "available", "reward_schedule", "desc")
_FILE_OPTIONS = (*SETTINGS, "name", "layout", "decimal", "columns", "rewards")
_MOST_MAP_BYTES = 10 * MOST_CELLS


def family(build: Callable[Options, MDP]) -> Callable[Options, MDP]:
    """List a function in the catalogue, and give each of its models a label and a recipe."""
    name, signature = build.__name__, inspect.signature(build)
    defaults = _defaults(build)

    @functools.wraps(build)
    def labelled(*args: Options.args, **kwargs: Options.kwargs) -> MDP:
        checks.options(name, kwargs, defaults)
        mdp = build(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        options = defaults | {option: np.asarray(value).tolist() for option, value in given.items()}
        label = label_with_options(name, _shown(options, defaults), {})
        return dataclasses.replace(mdp, name=label, recipe={"name": name, "options": options})

    FAMILIES[name] = labelled
    return labelled


def random_family(build: Callable[Options, MDPBatch]) -> Callable[Options, MDP]:
    """List a family in which the option `seed` picks the instance.

    The function builds a batch, with a member for each seed in a `range`. Users get a function that takes one seed and
    returns that one member, so the same code builds an instance alone and among others.
    """
    _BATCH_BUILDERS[build.__name__] = build

    @functools.wraps(build)
    def single(*args: Any, **kwargs: Any) -> MDP:
        seed = checks.whole("seed", kwargs.get("seed", 0), least=0)
        return _BATCH_BUILDERS[build.__name__](*args, **kwargs | {"seed": range(seed, seed + 1)})[0]

    single.__signature__ = inspect.signature(build).replace(return_annotation=MDP)  # type: ignore[attr-defined]
    return family(single)


def names() -> list[str]:
    """List the environments that `make` knows.

    Returns:
        Their names, in alphabetical order.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.names()[:2]
        ['bottleneck', 'chain']
    """
    return sorted(FAMILIES)


def make(name: str, /, **options: Any) -> MDP:
    """Build an environment from its name.

    Args:
        name: One of `names()`.
        **options: The options of the function that has this name.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.make("chain", states=5)
        <MDP chain(states=5): 5 states, 2 actions, horizon 5>
    """
    return FAMILIES[checks.choice("environment", name, names())](**options)


def instances(name: str, count: int, /, *, seed: int = 0, **options: Any) -> MDPBatch:
    """Build many instances of a random family at once.

    Args:
        name: A family that has the option `seed`, such as "garnet".
        count: The number of instances, at most 1,000,000.
        seed: The seed of the first. The others follow in order.
        **options: The family's other options.

    Returns:
        A batch whose member n is `make(name, seed=seed + n, **options)`.

    Example:
        >>> import euler_jax as ej
        >>> batch = ej.envs.instances("garnet", 1000, states=10)
        >>> len(batch), batch[3].label
        (1000, 'garnet(states=10, seed=3)')
    """
    if checks.choice("environment", name, names()) not in _BATCH_BUILDERS:
        raise InputError(f"{name} has only one instance; use make, or choose from {', '.join(sorted(_BATCH_BUILDERS))}")
    count = checks.whole("count", count, most=MOST_INSTANCES)
    seed = checks.whole("seed", seed, least=0)
    first = make(name, seed=seed, **options)
    full = first.recipe["options"]
    shown = _shown(full | {"seed": 0}, _defaults(FAMILIES[name]))
    unseeded = label_with_options(name, shown, {})
    prefix = label_with_options(name, shown | {"seed": ""}, {}).removesuffix(")")

    def chunk(members: range) -> MDPBatch:
        seeds = range(seed + members.start, seed + members.stop)
        labels = (f"{prefix}{brief(each)})" if each else unseeded for each in seeds)
        recipes = ({"name": name, "options": full | {"seed": each}} for each in seeds)
        return _BATCH_BUILDERS[name](seed=seeds, **options).renamed(labels, recipes)

    return build_in_chunks(count, first, chunk, entries=count * len(first.outcomes.successor))


def _defaults(build: Callable[..., Any]) -> dict[str, Any]:
    return {option: parameter.default for option, parameter in inspect.signature(build).parameters.items()}


def _shown(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, str]:
    """Return the options that a label shows: those that are not at their defaults."""
    return {option: brief(value) for option, value in options.items() if value != defaults[option]}


def identifier(word: str) -> str:
    """Normalise a name, which people spell with hyphens as often as with underscores."""
    return word.strip().lower().replace("-", "_")


def build_env(name: str, options: Mapping[str, Any], base: Path = Path()) -> MDP:
    """Build the environment that a command or a spec names. Paths are relative to `base`, and a map may be a file."""
    if isinstance(drawn := options.get("map"), str) and re.search(r"\.(txt|map)$", drawn, re.IGNORECASE):
        text = files.read_text(base / drawn, _MOST_MAP_BYTES, f"a map has at most {MOST_CELLS:,} cells")
        options = {**options, "map": text}
    if identifier(name) in names():
        return make(identifier(name), **options)
    if re.search(r"-v\d+$", name):
        if "env" in options:
            raise InputError(f"{name} has no option 'env'; leave it out")
        return MDP.from_gymnasium(name, **options)
    if Path(name).suffix or (base / name).is_file():
        checks.options(name, options, _FILE_OPTIONS)
        if isinstance(second := options.get("rewards"), str | Path):
            options = {**options, "rewards": base / Path(second).expanduser()}
        return MDP.from_file(base / Path(name).expanduser(), **options)
    raise InputError(
        f"unknown environment {name!r}; {checks.suggest(identifier(name), names())}, or give a file "
        f"({', '.join(SUFFIXES)}) or a Gymnasium id with its version, such as FrozenLake-v1"
    )

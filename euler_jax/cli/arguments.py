"""From the words on a command line to agents and environments."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from euler_jax import agents, envs
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.mdp import MDP

Env = Annotated[str, typer.Option(metavar="NAME", help="The environment. `euler-jax list` shows them.")]
EnvOptions = Annotated[
    list[str] | None,
    typer.Option("--env-option", "-e", metavar="KEY=VALUE", help="An option of the environment, as horizon=10."),
]
_WORDS = {"true": True, "false": False}


def value(text: str) -> Any:
    """A number or a truth value if the text is one, and otherwise the text."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def grid(flag: str, settings: Sequence[str] | None) -> list[dict[str, Any]]:
    """Every combination of KEY=VALUE settings. A key that is given more than once is an axis."""
    axes: dict[str, list[Any]] = defaultdict(list)
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"{flag} is {setting!r}; write it as KEY=VALUE")
        axes[identifier(key)].append(value(text.strip()))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def identifier(word: str) -> str:
    """Command lines spell names with hyphens as often as with underscores."""
    return word.strip().lower().replace("-", "_")


def build_agents(names: Sequence[str], settings: Sequence[str] | None) -> list[Agent]:
    return [agents.make(identifier(name), **options) for name in names for options in grid("--agent-option", settings)]


def build_envs(name: str, settings: Sequence[str] | None) -> list[MDP]:
    return [envs.make(identifier(name), **options) for options in grid("--env-option", settings)]

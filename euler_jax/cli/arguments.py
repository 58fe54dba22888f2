"""From the words on a command line to agents and environments."""

import inspect
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from euler_jax import agents, checks, envs
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.envs.maps import MOST_CELLS
from euler_jax.mdp import MDP
from euler_jax.mdp.storage import SUFFIXES

ENV_HELP = "A name from `euler-jax list`, a .csv or .npz file, or a Gymnasium id such as FrozenLake-v1."
Env = Annotated[str, typer.Option(metavar="NAME", help=ENV_HELP)]
EnvOptions = Annotated[
    list[str] | None,
    typer.Option("--env-option", "-e", metavar="KEY=VALUE", help="An option of the environment, as horizon=10."),
]
_WORDS = {"true": True, "false": False}
_LISTS = ("reward_range", "start", "start_sequence", "reward_schedule", "desc")
_MOST_MAP_BYTES = 10 * MOST_CELLS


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
    """KEY=VALUE is for every agent, and NAME.KEY=VALUE for one, where it takes the place of the first."""
    listed = list(dict.fromkeys(checks.choice("agent", identifier(name), agents.names()) for name in names))
    owned: dict[str, list[str]] = defaultdict(list)
    for setting in settings or ():
        owner = match[1] if (match := re.match(r"([^=.]+)\.", setting)) else ""
        if owner and identifier(owner) not in listed:
            raise InputError(f"--agent-option {setting} is for an agent that is not run; add --agent {owner}")
        owned[identifier(owner)].append(setting.removeprefix(f"{owner}."))
    built: dict[Agent, None] = {}
    for name in listed:
        for shared, own in itertools.product(*(grid("--agent-option", owned[each]) for each in ("", name))):
            built[agents.make(name, **shared | own)] = None
    return list(built)


def build_envs(name: str, settings: Sequence[str] | None) -> list[MDP]:
    """The models that a catalogue name, a file or a Gymnasium id stands for."""
    return [
        _build_env(name, {key: _env_value(key, given) for key, given in options.items()})
        for options in grid("--env-option", settings)
    ]


def _build_env(name: str, options: dict[str, Any]) -> MDP:
    if identifier(name) in envs.names():
        return envs.make(identifier(name), **options)
    if re.search(r"-v\d+$", name):
        if "env" in options:
            raise InputError(f"{name} has no option 'env'; leave it out")
        return MDP.from_gymnasium(name, **options)
    if Path(name).suffix or Path(name).is_file():
        checks.options(name, options, list(inspect.signature(MDP.from_file).parameters)[1:])
        return MDP.from_file(name, **options)
    raise InputError(
        f"unknown environment {name!r}; {checks.suggest(identifier(name), envs.names())}, or give a file "
        f"({', '.join(SUFFIXES)}) or a Gymnasium id with its version, such as FrozenLake-v1"
    )


def _env_value(key: str, given: Any) -> Any:
    """Lists are written with commas, as reward_range=-1,1, and a map may be a .txt or .map file."""
    if key == "name":
        return str(given)
    if key == "map" and re.search(r"\.(txt|map)$", str(given), re.IGNORECASE):
        return _map_file(Path(given))
    if key == "start_sequence" or (key in _LISTS and "," in str(given)):
        return [value(item.strip()) for item in str(given).strip("[]()").split(",")]
    return given


def _map_file(path: Path) -> str:
    if path.stat().st_size > _MOST_MAP_BYTES:
        raise InputError(f"{path} is over {_MOST_MAP_BYTES // 10**6} MB; a map has at most {MOST_CELLS:,} cells")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error

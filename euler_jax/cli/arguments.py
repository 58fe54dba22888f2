"""Turn the words on a command line into agents and environments."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from euler_jax import agents, checks, envs
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import LIST_OPTIONS, build_env, identifier
from euler_jax.mdp import MDP

_RIVAL = "against."
_WORDS = {"true": True, "false": False}


def value(text: str | None) -> Any:
    """Read a word as a number or a truth value if it is one. Any other word, or None, is returned as it is."""
    if text is None:
        return None
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def grid(flag: str, settings: Sequence[str] | None) -> list[dict[str, Any]]:
    """Return every combination of KEY=VALUE settings. A key that is given more than once is an axis."""
    axes: dict[str, list[Any]] = defaultdict(list)
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"{flag} is {setting!r}; write it as KEY=VALUE")
        axes[identifier(key)].append(value(text.strip()))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def build_agents(names: Sequence[str], settings: Sequence[str] | None) -> list[Agent]:
    """Build the named agents. KEY=VALUE is for every agent, and NAME.KEY=VALUE replaces that for one."""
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


def build_opponents(agent: list[str], against: list[str], settings: list[str]) -> list[Agent]:
    """Build a search's agent and any rival, which may be of the same kind."""
    for flag, names in (("--agent", agent), ("--against", against)):
        if len(names) > 1:
            raise InputError(f"{flag} is given {len(names)} times; a search has one --agent and at most one --against")
    own = [setting.removeprefix(_RIVAL) for setting in settings if setting.startswith(_RIVAL)]
    if own and not against:
        raise InputError(f"--agent-option {_RIVAL}{own[0]} is for a rival; add --against NAME")
    built = build_agents(agent + against, [each for each in settings if not each.startswith(_RIVAL)])
    changes = grid("--agent-option", own)
    if len(built) > len(set(map(identifier, agent + against))) or len(changes) > 1:
        raise InputError("--agent-option gives one key two values; give it once, or the rival's as against.KEY=VALUE")
    if not against:
        return built
    return [built[0], agents.make(built[-1].name, **built[-1].options | changes[0])]


def build_envs(name: str, settings: Sequence[str] | None) -> list[MDP]:
    """Build the models that a catalogue name, a file or a Gymnasium id stands for."""
    return [
        build_env(name, {key: _env_value(key, given) for key, given in options.items()})
        for options in grid("--env-option", settings)
    ]


def build_sample(name: str, settings: Sequence[str] | None, count: str | None) -> Sequence[MDP]:
    """Build a batch of models from a random family."""
    options, *others = grid("--env-option", settings)
    if others:
        raise InputError("--instances pools one sample, but -e gives a key twice; give it once, or use a sweep")
    options = {key: _env_value(key, given) for key, given in options.items()}
    return envs.instances(identifier(name), checks.whole("--instances", value(count)), **options)


def _env_value(key: str, given: Any) -> Any:
    """Read a list written as reward_range=-1,1, a mapping as columns=state:from,reward:pay, or a table as in JSON."""
    text = str(given)
    items = [item.strip() for item in text.strip("[](){}").split(",")]
    if key in ("name", "rewards"):
        return text
    if key == "available":
        try:
            return json.loads(text.lower())
        except (ValueError, RecursionError) as error:
            raise InputError(f"available is {text!r:.60}; write a row for each state, as [[1,0],[1,1]]") from error
    if key == "columns" or (key == "terminal_reward" and ":" in text):
        if not all(":" in item for item in items):
            raise InputError(f"{key} is {text!r:.60}; write pairs, as columns=state:from or terminal_reward=home:5")
        pairs = [[part.strip() for part in item.split(":", 1)] for item in items]
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"{key} is {text!r:.60}, which has a key twice; give each once")
        return {name: entry if key == "columns" else value(entry) for name, entry in pairs}
    if key in ("start_sequence", "terminal_reward") or (key in LIST_OPTIONS and "," in text):
        return list(map(value, items))
    return given

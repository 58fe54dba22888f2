"""From a spec's names and options to agents and models."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from euler_jax import checks, naming
from euler_jax.agents import Agent, identity
from euler_jax.agents.catalogue import AGENTS, OUR_NAMES, is_ours, recipe
from euler_jax.agents.component import Component, snake_case
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import FAMILIES
from euler_jax.envs.sources import LIST_OPTIONS, build_env, identifier
from euler_jax.mdp import MDP
from euler_jax.mdp.names import brief
from euler_jax.sweep.spec import code
from euler_jax.sweep.store.manifest import key_of

_ANNOTATED_LIST = re.compile(r"list|tuple|sequence|iterable|array", re.IGNORECASE)


class Maker:
    """What builds one entry of a spec.

    Attributes:
        parameters: Its options, or None if only building can tell them.
        code: A hash of the user's own code, or None.
    """

    def __init__(self, name: str, catalogue: Mapping[str, Callable[..., Any]], is_file: bool = False) -> None:
        self.name, self.code, self.parameters = name, None, None
        self._build = catalogue.get(identifier(name))
        if code.is_import_path(name) and not is_file:
            self._build, self.code = code.load(name)
            if not callable(self._build):
                raise InputError(f"{name} is a {type(self._build).__name__}; name the class or function that makes it")
        if self._build is not None:
            parameters = inspect.signature(self._build).parameters
            if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
                self.parameters = parameters

    def takes(self, option: str) -> bool:
        return self.code is not None if self.parameters is None else option in self.parameters

    def takes_list(self, option: str) -> bool:
        if self.parameters is None or option not in self.parameters:
            return option in LIST_OPTIONS
        parameter = self.parameters[option]
        return isinstance(parameter.default, list | tuple) or bool(_ANNOTATED_LIST.search(str(parameter.annotation)))

    def _call(self, options: Mapping[str, Any], kind: type) -> Any:
        assert self._build is not None
        try:
            built = self._build(**options)
        except InputError:
            raise
        except Exception as error:  # a user's code may raise anything
            if self.code is None:
                raise
            raise InputError(f"{self.name} failed with {type(error).__name__}: {error}") from error
        if not isinstance(built, kind):
            raise InputError(f"{self.name} gave a {type(built).__name__}; it must give an {kind.__name__}")
        return built


class AgentOrder(NamedTuple):
    """Enough to build an agent again on another machine, and to know that it is the same one."""

    name: str
    options: dict[str, Any]
    key: str


class AgentMaker(Maker):
    def __init__(self, name: str) -> None:
        super().__init__(name, AGENTS)
        if self._build is None:
            cure = checks.suggest(identifier(name), AGENTS)
            raise InputError(f"unknown agent {name!r}; {cure}, or give an import path such as my_agents:MyAgent")

    def make(self, options: dict[str, Any]) -> tuple[Agent, dict[str, Any], AgentOrder]:
        """The agent, its recipe and its order."""
        agent, hashes, arguments = self._component(options, Agent)
        origin = {"import": self.code and self.name, "code": hashes, "arguments": arguments}
        origin = {part: value for part, value in origin.items() if value}
        key = key_of(identity.without_addresses(ascii(recipe(agent, marked=False) | origin)))
        return agent, recipe(agent) | origin, AgentOrder(self.name, options, key)

    def _component(self, options: Mapping[str, Any], kind: type) -> tuple[Any, list[str], dict[str, Any]]:
        """What is built, the hashes of its code, and the arguments whose effect its recipe may not show.

        An option may name a plug-in: "module:Name", or a table with that `name` and the plug-in's options.
        """
        hashes, built, arguments = [self.code] if self.code else [], {}, {}
        for option, value in options.items():
            table = dict(value) if isinstance(value, Mapping) else {"name": value}
            if isinstance(name := table.pop("name", None), str) and ":" in name and code.is_import_path(name):
                built[option], more, inner = AgentMaker(name)._component(table, Component)
                hashes += more
                arguments |= {f"{option}.{each}": given for each, given in inner.items()}
            elif isinstance(value, Mapping):
                raise InputError(f'{option} is a table, so it must name a plug-in, as name = "my_module:MyInterval"')
            else:
                built[option] = _hashable(option, value)
        component = self._call(built, kind)
        if self.code and not self._is_told_by_recipe(component):
            kept = component.options
            unseen = (name for name in sorted(built) if name not in kept or not _same(kept[name], built[name]))
            arguments |= {name: identity.described(options[name]) for name in unseen}
        return component, hashes, arguments

    def _is_told_by_recipe(self, value: Any) -> bool:
        """Whether the source and a recipe leave no doubt about a value.

        A factory's argument can also end up in a closure, in a class that it defines, or in a choice among namesakes.
        """
        if not isinstance(value, Component):
            return identity.is_literal(value)
        kind, home = type(value), sys.modules.get(getattr(self._build, "__module__", ""))
        is_named = kind.name == snake_case(kind.__name__) and kind.name not in OUR_NAMES
        is_known = is_ours(value) or (is_named and getattr(home, kind.__name__, None) is kind)
        return kind is self._build or (is_known and all(map(self._is_told_by_recipe, value.options.values())))


def _same(kept: Any, given: Any) -> bool:
    return kept is given or (identity.is_literal(kept) and identity.is_literal(given) and kept == given)


def _hashable(option: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_hashable(option, each) for each in value)
    if isinstance(value, Component) or callable(value):
        raise InputError(f'{option} is an object, whose code cannot be hashed; name it, as "my_module:MyInterval"')
    return value


class EnvMaker(Maker):
    def __init__(self, name: str, base: Path) -> None:
        super().__init__(name, FAMILIES, (base / name).is_file())
        self._base = base

    def make(self, options: dict[str, Any]) -> tuple[MDP, str]:
        """The model and its key."""
        if self.code is None:
            mdp = build_env(self.name, options, self._base)
            return mdp, key_of(mdp.fingerprint, mdp.label)
        mdp = self._call(options, MDP)
        label = naming.label(re.split("[:.]", self.name)[-1], {key: brief(v) for key, v in options.items()}, {})
        mdp = replace(mdp, name=label, recipe={"import": self.name, "options": options, "code": [self.code]})
        return mdp, key_of(mdp.fingerprint, mdp.recipe)

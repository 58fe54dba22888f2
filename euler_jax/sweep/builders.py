"""Build agents and models from the names and options in a spec."""

import contextlib
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from euler_jax import checks
from euler_jax.agents import Agent, identity
from euler_jax.agents.catalogue import AGENTS, OUR_NAMES, is_ours, recipe
from euler_jax.agents.component import Component, snake_case
from euler_jax.checks import InputError
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan.trial import signature
from euler_jax.engine.shapes import Shape
from euler_jax.envs.catalogue import FAMILIES, LIST_OPTIONS, build_env, identifier, instances
from euler_jax.io import SUFFIXES
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.names import brief, label_with_options
from euler_jax.sweep.manifest import key_of

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
_LIST_ANNOTATION = re.compile(r"list|tuple|sequence|iterable|array", re.IGNORECASE)


def is_import_path(name: str) -> bool:
    """Return whether a name has the form `module:Thing` or `module.Thing`, and is not that of a model's file."""
    return bool(re.fullmatch(rf"{_DOTTED}[:.]{_DOTTED}", name)) and Path(name).suffix.lower() not in SUFFIXES


@contextlib.contextmanager
def importable(base: Path) -> Iterator[None]:
    """Let the modules beside a spec, or in the working directory, be imported within the block.

    They are forgotten afterwards, and no bytecode is kept. So the next sweep in this process reads them as they are
    then, and is not given another spec's module of the same name.
    """
    folders = [str(base.absolute()), str(Path.cwd())]
    loaded = set(sys.modules)
    dont_write_bytecode = sys.dont_write_bytecode
    sys.path[:0] = folders
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = dont_write_bytecode
        for folder in folders:
            sys.path.remove(folder)
        for name in set(sys.modules) - loaded:
            package = name.partition(".")[0]
            homes = [Path(folder, package + suffix) for folder in folders for suffix in ("", ".py")]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if package != "euler_jax" and any(map(file.is_relative_to, homes)):
                del sys.modules[name]


def resolve(path: str) -> Callable[..., Any]:
    """Import the class or function that an import path names."""
    module, _, attribute = path.partition(":") if ":" in path else path.rpartition(".")
    if module == "__main__":
        raise InputError(f"{path} is in a script or notebook, which cannot be imported; move it to a module")
    try:
        found = pkgutil.resolve_name(f"{module}:")
    except Exception as error:  # a user's module may raise anything
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise InputError(
                f"there is no module {module!r} beside the spec, in the working directory or installed; "
                "write an import path as module:Name, without .py"
            ) from error
        raise InputError(f"importing {module} failed with {type(error).__name__}: {error}") from error
    for name in attribute.split("."):
        if not hasattr(found, name):
            near = checks.nearest(name, dir(found))
            raise InputError(f"{module} has no {name!r}" + (f"; did you mean {near!r}?" if near else ""))
        found = getattr(found, name)
    if not callable(found):
        raise InputError(f"{path} is a {type(found).__name__}; name the class or function that makes it")
    return found


def program_hash(agent: Agent, shape: Shape, *, reports: bool) -> str:
    """Hash what a user's agent computes on models of one shape, and the switches that its class sets."""
    kind = type(agent)
    public = {name: getattr(kind, name, None) for name in dir(kind) if not name.startswith("_")}
    switches = {name: value for name, value in public.items() if isinstance(value, bool) and name not in agent.options}
    with pinned_settings(x64=False):
        return key_of(signature(agent, shape.setting(), reports=reports), switches)


class Builder:
    """The class or function that one table of a spec names.

    Attributes:
        parameters: Its options, or None if only calling it can tell them.
        is_imported: Whether it is a user's own code.
    """

    def __init__(self, name: str, catalogue: Mapping[str, Callable[..., Any]], is_file: bool = False) -> None:
        self.name = name
        self.is_imported = is_import_path(name) and not is_file
        self._build = resolve(name) if self.is_imported else catalogue.get(identifier(name))
        self.parameters = None
        if self._build is not None:
            parameters = inspect.signature(self._build).parameters
            if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
                self.parameters = parameters

    def takes(self, option: str) -> bool:
        """Tell whether the class or function has an option."""
        return self.is_imported if self.parameters is None else option in self.parameters

    def takes_list(self, option: str) -> bool:
        """Tell whether one value of an option is itself a list, so that a list need not be an axis of the grid."""
        if self.parameters is None or option not in self.parameters:
            return option in LIST_OPTIONS
        parameter = self.parameters[option]
        return isinstance(parameter.default, list | tuple) or bool(_LIST_ANNOTATION.search(str(parameter.annotation)))

    def _call(self, options: Mapping[str, Any], *kinds: type) -> Any:
        assert self._build is not None
        try:
            built = self._build(**options)
        except Exception as error:  # a user's code may raise anything
            if isinstance(error, InputError) or not self.is_imported:
                raise
            raise InputError(f"{self.name} failed with {type(error).__name__}: {error}") from error
        if not isinstance(built, kinds):
            raise InputError(f"{self.name} gave a {type(built).__name__}; it must give an {kinds[0].__name__}")
        return built


class AgentBuilder(Builder):
    """The agent that an [[agents]] table names."""

    def __init__(self, name: str) -> None:
        super().__init__(name, AGENTS)
        if self._build is None:
            cure = checks.suggest(identifier(name), AGENTS)
            raise InputError(f"unknown agent {name!r}; {cure}, or give an import path such as my_agents:MyAgent")

    def build(self, options: Mapping[str, Any]) -> tuple[Agent, dict[str, Any]]:
        """Return the agent and its recipe."""
        agent, arguments = self._component(options, Agent)
        origin = {"import": self.name if self.is_imported else None, "arguments": arguments}
        return agent, recipe(agent) | {part: value for part, value in origin.items() if value}

    def _component(self, options: Mapping[str, Any], kind: type) -> tuple[Any, dict[str, Any]]:
        """Return an agent or a plug-in, and the arguments of a user's function that its recipe may not show.

        An option may name a plug-in: "module:Name", or a table with that `name` and the plug-in's options.
        """
        built = {}
        arguments = {}
        for option, value in options.items():
            table = dict(value) if isinstance(value, Mapping) else {"name": value}
            if isinstance(name := table.pop("name", None), str) and ":" in name and is_import_path(name):
                built[option], inner = AgentBuilder(name)._component(table, Component)
                arguments |= {f"{option}.{each}": given for each, given in inner.items()}
            elif isinstance(value, Mapping):
                raise InputError(f'{option} is a table, so it must name a plug-in, as name = "my_module:MyInterval"')
            else:
                built[option] = _with_tuples(option, value)
        component = self._call(built, kind)
        if self.is_imported and not self._is_described_by_recipe(component):
            kept = {name: identity.key(value) for name, value in component.options.items()}
            hidden = (name for name in sorted(built) if kept.get(name) != identity.key(built[name]))
            arguments |= {name: identity.described(options[name]) for name in hidden}
        return component, arguments

    def _is_described_by_recipe(self, value: Any) -> bool:
        """Return whether a value's recipe shows all that a user's function was given.

        An argument can also end up in a closure, in a class that the function defines, or in a choice among namesakes.
        """
        if not isinstance(value, Component):
            return identity.is_literal(value)
        kind = type(value)
        home = sys.modules.get(getattr(self._build, "__module__", ""))
        is_named = kind.name == snake_case(kind.__name__) and kind.name not in OUR_NAMES
        is_known = is_ours(value) or (is_named and getattr(home, kind.__name__, None) is kind)
        return kind is self._build or (is_known and all(map(self._is_described_by_recipe, value.options.values())))


def _with_tuples(option: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_with_tuples(option, each) for each in value)
    if isinstance(value, Component) or callable(value):
        raise InputError(f'{option} is an object, which a spec cannot store; name it, as "my_module:MyInterval"')
    return value


class EnvBuilder(Builder):
    """The environment that an [[envs]] table names. Paths are relative to `base`."""

    def __init__(self, name: str, base: Path) -> None:
        super().__init__(name, FAMILIES, (base / name).is_file())
        self._base = base

    def build(self, options: dict[str, Any]) -> MDP | MDPBatch:
        """Build one model. A user's function may give a batch instead."""
        if not self.is_imported:
            return build_env(self.name, options, self._base)
        label = label_with_options(re.split("[:.]", self.name)[-1], {key: brief(v) for key, v in options.items()}, {})
        origin = {"import": self.name, "options": options}
        built = self._call(options, MDP, MDPBatch)
        if isinstance(built, MDP):
            return replace(built, name=label, recipe=origin)
        return built.renamed((f"{label}[{index}]" for index in range(len(built))), [origin] * len(built))

    def build_sample(self, options: dict[str, Any], seeds: range) -> Sequence[MDP]:
        """Build the model of each seed. A family of the catalogue builds them all at once."""
        if not self.is_imported:
            return instances(identifier(self.name), len(seeds), **options | {"seed": seeds.start})
        built = [self.build(options | {"seed": seed}) for seed in seeds]
        if any(isinstance(each, MDPBatch) for each in built):
            raise InputError(f"{self.name} gives an MDPBatch, which is a sample already; leave instances out")
        return built  # type: ignore[return-value]


class GivenModels(Builder):
    """A model or a batch that a spec holds itself."""

    def __init__(self, models: MDP | MDPBatch) -> None:
        label = models.label if isinstance(models, MDP) else f"batch of {len(models):,}"
        super().__init__("models", {"models": lambda: models})
        self.name = label

    def build(self, options: dict[str, Any]) -> MDP | MDPBatch:
        """Return the models."""
        return self._call(options, MDP, MDPBatch)

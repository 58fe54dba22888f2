"""Match a spec with the sweeps that a folder already holds, so that stored runs keep their keys.

Options, agents and models are compared by value. A key that is merely a hash of them would change with each new option
and each new version, and a half-finished sweep would then be redone.
"""

import dataclasses
import hashlib
import importlib.util
import json
import modulefinder
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from euler_jax.agents import Agent, identity
from euler_jax.agents.catalogue import is_built_in
from euler_jax.checks import InputError
from euler_jax.mdp import MDP
from euler_jax.results.variables import OF_COUNTS, OF_PLAN
from euler_jax.runtime.options import RunOptions
from euler_jax.sweep.builders import is_import_path
from euler_jax.sweep.manifest import (
    FORMAT_VERSION,
    AgentMember,
    InstanceMember,
    Manifest,
    key_of,
    lengthens,
    shared_options,
)
from euler_jax.sweep.spec import Spec
from euler_jax.sweep.store import log

_AGENTS_WITH_STORED_VALUES = ("mvp", "monotone_ucbvi", "greedy_ucbvi", "euler_gp")
_ALWAYS_IN_ALL = {*OF_PLAN, *OF_COUNTS}  # record="all" has included these in every version.


def matched_options(options: RunOptions, spec: Spec, history: Sequence[Manifest]) -> tuple[RunOptions, str]:
    """Return the options of a spec's runs and their key, or refuse a spec that conflicts with the folder.

    Where a spec leaves a choice open, the folder keeps the one that it began with.
    """
    if history:
        options = _with_stored_choices(options, spec, history[0].options)
    for manifest in history:
        # Runs end at the last checkpoint, whatever `episodes` says.
        if shared_options(options._replace(episodes=manifest.options.episodes)) == shared_options(manifest.options):
            return options, manifest.key
    if history and not any(lengthens(options, manifest.options) for manifest in history):
        raise _conflict(shared_options(history[0].options), shared_options(options))
    return options, key_of(FORMAT_VERSION, shared_options(options))


def _with_stored_choices(options: RunOptions, spec: Spec, stored: RunOptions) -> RunOptions:
    if "check_bounds" not in spec.model_fields_set:
        options = options._replace(check_bounds=stored.check_bounds)
    if "all" in spec.options.record and set(stored.record) >= _ALWAYS_IN_ALL:
        if added := [name for name in options.record if name not in stored.record]:
            log.warning('This sweep keeps the meaning of "all" that it began with, which lacks %s.', ", ".join(added))
        options = options._replace(record=stored.record)
    return options


def _conflict(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> InputError:
    differing = [name for name in wanted if held[name] != wanted[name]]
    is_longer = wanted["checkpoints"][-1] > held["checkpoints"][-1]
    name = next(name for name in differing if not is_longer or name not in ("episodes", "checkpoints"))
    cure = "choose another folder, or change the spec back"
    if is_longer and name == "planned_episodes":
        cure += ". A sweep can be given more episodes only if its agents were told of them, by planned_episodes"
    return InputError(
        f"the folder holds a sweep with {name} = {held[name]!r:.80}, and this spec has {wanted[name]!r:.80}; {cure}"
    )


class StoredAgents:
    """The agents of a folder's manifests, looked up by value."""

    def __init__(self, history: Sequence[Manifest], base: Path) -> None:
        self._members = [member for manifest in history for member in manifest.agents]
        self._folders = [str(base), str(Path.cwd())]
        self._indices: dict[str, dict[str, list[AgentMember]]] = {}

    def keyed(self, member: AgentMember, agent: Agent, table: Mapping[str, Any]) -> AgentMember:
        """Return a member under the key of the stored agent that computes the same, or else under a new key."""
        text = described(member.recipe)
        for stored in self._index(agent).get(text, ()):
            if is_built_in(agent) or self._has_same_code(stored, member, table):
                return member.model_copy(update={"key": stored.key, "programs": stored.programs | member.programs})
        return member.model_copy(update={"key": key_of(FORMAT_VERSION, text, member.programs)})

    def _index(self, agent: Agent) -> dict[str, list[AgentMember]]:
        """Group the stored agents by recipe. An option that is newer than a recipe was at its default."""
        fields = dataclasses.fields(agent)
        defaults = {field.name: field.default for field in fields if isinstance(field.default, identity.PLAIN)}
        if (key := key_of(defaults)) not in self._indices:
            self._indices[key] = defaultdict(list)
            for member in self._members:
                self._indices[key][described(member.recipe, defaults)].append(member)
        return self._indices[key]

    def _has_same_code(self, stored: AgentMember, member: AgentMember, table: Mapping[str, Any]) -> bool:
        if "code" in stored.recipe:
            hashes = [_source_hash_in_format_1(module, self._folders) for module in _modules(table)]
            return sorted(hashes) == sorted(stored.recipe["code"])
        shapes = stored.programs.keys() & member.programs.keys()
        return bool(shapes) and all(stored.programs[shape] == member.programs[shape] for shape in shapes)


def described(recipe: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> str:
    """Return an agent's recipe as text that is the same in every process, with defaults for the options it lacks."""
    parts = {name: value for name, value in recipe.items() if name not in ("code", "own")}
    parts["options"] = {**(defaults or {}), **recipe["options"]}
    return identity.without_addresses(json.dumps(parts, sort_keys=True, default=repr))


def stored_instance_keys(
    members: Sequence[InstanceMember], model: Callable[[str], MDP], history: Sequence[Manifest]
) -> dict[str, str]:
    """Map the new key of each model that a folder holds under another key to that stored key.

    Runs whose meaning has changed since they were stored are never matched.
    """
    wanted = {member.key for member in members}
    held = {key for manifest in history for key in manifest.instance_index}
    spare: dict[str, dict[str, Manifest]] = defaultdict(dict)  # by content, each key with a manifest that has it
    for manifest in history:
        for stored in manifest.instances:
            if stored.key not in wanted:
                spare[_content(stored)].setdefault(stored.key, manifest)
    found = {}
    for member in members:
        candidates = {} if member.key in held else spare.get(_content(member), {})
        for key, manifest in candidates.items():
            if manifest.format_version > 1 or not changed_meaning(model(member.key), manifest):
                found[member.key] = key
                del candidates[key]  # each stored key serves one member
                break
    return found


def _content(member: InstanceMember) -> str:
    """Identify a model. In format 1 the last bits of an inventory's probabilities depended on the processor."""
    recipe = member.recipe
    return key_of(recipe["options"]) if recipe.get("name") == "inventory" else recipe["fingerprint"]


def changed_meaning(mdp: MDP, stored: Manifest) -> bool:
    """Return whether agents now play a model differently than they did in a stored sweep.

    In format 1 a discount or a terminal reward made a model stage-dependent, so agents learnt each step apart. And the
    agents that keep values between episodes did not give a known end its exact value.
    """
    if stored.format_version > 1:
        return False
    if mdp.known_end and any(agent.recipe["name"] in _AGENTS_WITH_STORED_VALUES for agent in stored.agents):
        return True
    return mdp.discount < 1 or mdp.terminal_reward is not None


def _source_hash_in_format_1(module: str, folders: list[str]) -> str:
    """Hash the text of a user's module, and of the user's other modules that it imports, as format 1 did."""
    finder = modulefinder.ModuleFinder(folders, excludes=["euler_jax"])
    try:
        finder.import_hook(module)
    except (ImportError, AttributeError):  # an installed package, or a namespace package, which the finder cannot read
        return ""
    files = {name: Path(vars(found)["__file__"] or "") for name, found in finder.modules.items()}
    texts = [(name, importlib.util.decode_source(file.read_bytes())) for name, file in files.items() if file.suffix]
    return hashlib.sha256(ascii(sorted(texts)).encode()).hexdigest()


def _modules(table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the module of each import path in an agent's table."""
    for option, value in table.items():
        if isinstance(value, Mapping):
            yield from _modules(value)
        elif isinstance(value, str) and is_import_path(value) and (option == "name" or ":" in value):
            yield re.sub(r":.*|\.\w+$", "", value)

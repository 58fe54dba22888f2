"""Read a model from a Gymnasium environment, or any other object, that publishes its transition table."""

import inspect
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io.source import SETTINGS, Moves, Source, unmasked
from euler_jax.io.typos import Lookalikes
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import check_size
from euler_jax.mdp.settings import by_label

# These leave states, actions and rewards as the table gives them.
_HARMLESS_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}
_ACTION_NAMES = {
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
    "TaxiEnv": ("south", "north", "east", "west", "pick up", "drop off"),
}
_WITHOUT_MODEL = "to learn from the live environment instead, use euler_jax.Learner"
_OWN_OPTIONS = (*SETTINGS, "name", "max_episode_steps", "disable_env_checker")
_STARTS = ("initial_state_distrib", "isd")


def read(env: Any, options: Mapping[str, Any], given: Mapping[str, Any]) -> Source:
    """Read an environment, or the one that an id and its options make. `given` are the caller's settings."""
    if isinstance(env, str):
        source = _read_made(env, options, given)
    elif options:
        raise checks.OptionError(
            f"{next(iter(options))} cannot change an environment that is made; pass its id, or, for one of our "
            f"options, {checks.suggest(next(iter(options)), SETTINGS)}"
        )
    else:
        source = _read(env, {})
    if not given.keys() & {"start", "start_sequence"} and source.settings["start"] is None:
        raise InputError(f"{source.settings['name']} has no isd and no initial_state_distrib; pass start")
    return source


def _read_made(identity: str, options: Mapping[str, Any], given: Mapping[str, Any]) -> Source:
    """Make an environment from its id and read it. This is done twice, since an id must stand for one model."""
    limit = {}
    if options.get("max_episode_steps") is not None:
        limit["max_episode_steps"] = steps = checks.whole("max_episode_steps", options["max_episode_steps"])
        if given.get("horizon", steps) != steps:
            raise InputError(f"max_episode_steps is {steps} and horizon is {given['horizon']!r}; pass only one")
    with _make(identity, {**options, **limit}) as first, _make(identity, {**options, **limit}) as second:
        source, again = _read(first, limit), _read(second, limit)
    for key in ("state", "action", "successor", "probability", "reward", "terminated"):
        if getattr(source.moves, key).tobytes() != getattr(again.moves, key).tobytes():
            raise InputError(
                f"{names.label_with_options(identity, options, {})} has another table each time it is made; "
                "fix it with an option such as desc, or make the environment yourself and pass that"
            )
    return source


def _make(identity: str, options: Mapping[str, Any]) -> Any:
    try:
        import gymnasium
        from gymnasium.envs.registration import load_env_creator
    except ModuleNotFoundError as error:
        raise InputError(
            f"{identity} needs Gymnasium; install it with pip install '.[gymnasium]' in the clone"
        ) from error
    try:
        spec = gymnasium.registry.get(identity)
        if spec is not None and options:
            creator: Any = spec.entry_point
            if isinstance(creator, str):
                creator = load_env_creator(creator)
            _check_options(identity, creator, options)
        return gymnasium.make(identity, **options)
    except InputError:
        raise
    except Exception as error:  # An environment's own code may raise anything at a bad option.
        asked, reason = names.label_with_options(identity, options, {}), names.tidy(f"{type(error).__name__}: {error}")
        raise InputError(f"Gymnasium could not make {asked} ({reason}); check the id and its options") from error


def _check_options(identity: str, creator: Any, options: Mapping[str, Any]) -> None:
    """Refuse unknown options, and flags that are not booleans: Gymnasium would take the text "no" as true."""
    parameters = inspect.signature(creator).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        checks.options(identity, options, [*_OWN_OPTIONS, *parameters])
    for key in options.keys() & parameters.keys():
        if isinstance(parameters[key].default, bool):
            checks.flag(key, options[key])


def _read(env: Any, options: Mapping[str, Any]) -> Source:
    if not (hasattr(env, "unwrapped") or hasattr(env, "P")):
        raise InputError(
            f"env is {env!r:.60}, which has no attribute P; it must be an object whose P[state][action] lists the "
            "outcomes, a Gymnasium environment, or an id such as 'FrozenLake-v1'"
        )
    layers, spec = [env], getattr(env, "spec", None)
    while layers[-1] is not getattr(env, "unwrapped", env):
        layers.append(layers[-1].env)
    identity = spec.id if spec else type(layers[-1]).__name__
    owner = _table_owner(layers, identity)
    moves, state_names, action_names = _moves(owner)
    limits = [layer._max_episode_steps for layer in layers if type(layer).__name__ == "TimeLimit"]
    settings = {
        "horizon": min(limits, default=spec.max_episode_steps if spec else None),
        **by_label({"start": _start(layers, owner)}, state_names),
        "name": identity,
        "state_names": state_names,
        "action_names": action_names,
        **_appearance(owner),
    }
    changed = _changed_options(spec) if spec else {}
    return Source(moves, settings, {"gymnasium": identity, "options": changed | dict(options)})


def _changed_options(spec: Any) -> dict[str, Any]:
    """Return those of an environment's options that its id does not imply."""
    import gymnasium

    implied = gymnasium.registry[spec.id].kwargs if spec.id in gymnasium.registry else {}
    return {
        key: value
        for key, value in spec.kwargs.items()
        if key != "render_mode" and (key not in implied or repr(value) != repr(implied[key]))
    }


def _table_owner(layers: list[Any], identity: str) -> Any:
    """Find the outermost wrapper that has a table of its own, and refuse a table that leaves out some behaviour."""
    tabled = (at for at, layer in enumerate(layers) if inspect.getattr_static(layer, "P", None) is not None)
    depth = next(tabled, len(layers) - 1)
    if not isinstance(getattr(layers[depth], "P", None), Mapping | list | tuple | np.ndarray):
        raise InputError(f"{identity} has no transition table P over discrete states and actions; {_WITHOUT_MODEL}")
    if getattr(layers[depth], "fickle_passenger", False):
        raise InputError(f"fickle_passenger acts outside the table of {identity}; turn it off, or, {_WITHOUT_MODEL}")
    for wrapper in (type(layer).__name__ for layer in layers[:depth]):
        if wrapper not in _HARMLESS_WRAPPERS:
            raise InputError(
                f"the table of {identity} does not show what the wrapper {wrapper} does; "
                f"pass env.unwrapped to leave it out, or, {_WITHOUT_MODEL}"
            )
    return layers[depth]


def _start(layers: list[Any], owner: Any) -> Any:
    """Find the outermost start distribution that is over the table's states."""
    for layer in layers:
        if getattr(layer, "observation_space", None) is getattr(owner, "observation_space", None):
            for key in _STARTS:
                if getattr(layer, key, None) is not None:
                    return unmasked(key, getattr(layer, key))
    return None


def _entries(place: str, holder: Any) -> dict[Any, Any]:
    if not isinstance(holder, Mapping | list | tuple | np.ndarray):
        raise InputError(f"{place} is {holder!r:.40}; it must be a dict or a list")
    return dict(holder.items() if isinstance(holder, Mapping) else enumerate(holder))


def _declared(owner: Any, space: str, count: str) -> range | None:
    """Return the numbers of the states or the actions, if the environment declares them."""
    if type(declared := getattr(owner, space, None)).__name__ == "Discrete":
        first = int(getattr(declared, "start", 0))
        return range(first, first + int(getattr(declared, "n", 0)))
    return range(checks.whole(count, getattr(owner, count))) if hasattr(owner, count) else None


def _index(what: str, keys: Iterable[Any], declared: range | None) -> tuple[dict[Any, int], bool]:
    """Return the index of each key, and whether there can be no other keys. Whole numbers keep their order."""
    keys = list(dict.fromkeys(keys))
    numbered = all(isinstance(key, numbers.Integral) for key in keys)
    if numbered and declared is not None:
        check_size(len(declared))
        if spare := [int(key) for key in keys if int(key) not in declared]:
            raise InputError(f"P has the {what} {spare[0]}, but they are from {declared.start} to {declared.stop - 1}")
        return {key: at for at, key in enumerate(declared)}, True
    return {key: at for at, key in enumerate(sorted(map(int, keys)) if numbered else keys)}, numbered


def _moves(owner: Any) -> tuple[Moves, list[str] | None, list[str] | None]:
    """List the moves in a table, and the names of its states and actions unless they are 0, 1, 2, ..."""
    table = {key: _entries(f"P[{key!r}]", choices) for key, choices in _entries("P", owner.P).items()}
    states, closed = _index("state", table, _declared(owner, "observation_space", "nS"))
    offers = (key for choices in table.values() for key in choices)
    actions, _ = _index("action", offers, _declared(owner, "action_space", "nA"))
    check_size(len(states) * len(actions))
    if not isinstance(owner.P, Mapping) and len(table) < len(states):
        raise InputError(f"P[{len(table)}] is missing; a list must have an entry for each of {len(states)} states")
    rows, listed = [], len(states)
    for state, choices in table.items():
        for action, outcomes in choices.items():
            place = f"P[{names.as_name(state)}][{names.as_name(action)}]"
            for probability, to, reward, ended in _outcomes(place, outcomes):
                if closed and not ended and to not in states:
                    raise InputError(f"{place} leads to {to}; a state is from {min(states)} to {max(states)}")
                successor = 0 if ended else states.setdefault(to, len(states))
                rows.append((states[state], actions[action], successor, probability, reward, ended))
    if not rows:
        raise InputError(f"P lists no outcome; fill it in, or, {_WITHOUT_MODEL}")
    check_size(len(states) * len(actions))
    state_names, action_names = ([names.as_name(key) for key in index] for index in (states, actions))
    lookalikes = Lookalikes(state_names, range(listed)) if len(states) > listed else None
    for at in range(listed, len(states)):
        if lookalikes and (meant := next((other for other in lookalikes.of(at) if other < listed), None)) is not None:
            raise InputError(
                f"P leads to {state_names[at]!r}, which has no entry; did you mean {state_names[meant]!r}? "
                "If it ends the episode, give it an empty entry"
            )
    columns = np.array(rows, np.float64).T
    state, action, successor = columns[:3].astype(np.int64)
    offered = np.zeros((1, len(states), len(actions)), bool)
    offered[0, state, action] = True
    moves = Moves(
        steps=None,
        offered=offered,
        step=np.zeros_like(state),
        state=state,
        action=action,
        successor=successor,
        probability=columns[3],
        reward=columns[4],
        terminated=columns[5] != 0,
        name_pair=lambda _, state, action: f"P[{state_names[state]}][{action_names[action]}]",
    )
    return moves, names.unless_numbers(state_names), names.unless_numbers(action_names)


def _outcomes(place: str, given: Any) -> list[tuple[float, Any, float, bool]]:
    try:
        listed = [(*each, False) if len(each) == 3 else tuple(each) for each in map(tuple, given)]
        if any(part is np.ma.masked for each in listed for part in each):
            raise ValueError("masked")
        keyed = [
            (float(probability), _key(to), float(reward), bool(ended)) for probability, to, reward, ended in listed
        ]
        hash(tuple(keyed))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{place} is missing or malformed; it must list tuples (probability, next state, reward, terminated), "
            "with or without the last"
        ) from error
    return keyed


def _key(state: Any) -> Any:
    state = state.tolist() if isinstance(state, np.ndarray) else state
    return tuple(state) if isinstance(state, list) else state


def _appearance(core: Any) -> dict[str, Any]:
    """Return action names and a map for Gymnasium's own environments."""
    kind = type(core).__name__
    if not type(core).__module__.startswith("gymnasium.") or kind not in _ACTION_NAMES:
        return {}
    if kind == "TaxiEnv":
        return {"action_names": _ACTION_NAMES[kind]}
    shape = core.desc.shape if kind == "FrozenLakeEnv" else core.shape
    return {"action_names": _ACTION_NAMES[kind], "grid": names.Grid(shape, np.argwhere(np.ones(shape)))}

"""Models from Gymnasium environments that publish their transition table."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from euler_jax import checks, naming
from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.formats.source import Source, gather_episodic
from euler_jax.mdp.outcomes import check_size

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
_OWN_OPTIONS = ("horizon", "start", "start_sequence", "reward_noise", "reward_range", "name")


def read(env: Any, options: Mapping[str, Any]) -> Source:
    """The table of an environment, or of the one that an id and its options make."""
    if not isinstance(env, str):
        if options:
            raise checks.OptionError(f"{next(iter(options))} cannot change an environment that is made; pass its id")
        return _read(env)
    with _make(env, options) as made:
        return _read(made)


def _make(identity: str, options: Mapping[str, Any]) -> Any:
    try:
        import gymnasium
        from gymnasium.envs.registration import load_env_creator
    except ModuleNotFoundError as error:
        raise InputError(f"{identity} needs Gymnasium; install it with pip install 'euler-jax[gymnasium]'") from error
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
    except Exception as error:  # an environment's own code may raise anything at an option that it dislikes
        asked, reason = naming.label(identity, options, {}), names.tidy(f"{type(error).__name__}: {error}")
        raise InputError(f"Gymnasium could not make {asked} ({reason}); check the id and its options") from error


def _check_options(identity: str, creator: Any, options: Mapping[str, Any]) -> None:
    """Gymnasium would take the text "no" as true."""
    parameters = inspect.signature(creator).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        checks.options(identity, options, [*_OWN_OPTIONS, *parameters])
    for key in options.keys() & parameters.keys():
        if isinstance(parameters[key].default, bool):
            checks.flag(key, options[key])


def _read(env: Any) -> Source:
    if not hasattr(env, "unwrapped"):
        raise InputError(f"env is {env!r:.60}; it must be a Gymnasium environment or its id, such as 'FrozenLake-v1'")
    core, spec = env.unwrapped, getattr(env, "spec", None)
    identity = spec.id if spec else type(core).__name__
    _check_table_is_whole(env, identity)
    states, actions = int(core.observation_space.n), int(core.action_space.n)
    check_size(states * actions)
    state, action, probability, successor, reward, terminated = _rows(core.P, states, actions).T
    outcomes = gather_episodic(
        states,
        actions,
        state=state.astype(np.int64),
        action=action.astype(np.int64),
        successor=successor,
        probability=probability,
        reward=reward,
        terminated=terminated != 0,
        name_pair="P[{}][{}]".format,
    )
    settings = {
        "horizon": spec.max_episode_steps if spec else None,
        "start": getattr(core, "initial_state_distrib", None),
        "name": identity,
        **_appearance(core),
    }
    recipe = {"gymnasium": identity, "options": _changed_options(spec) if spec else {}}
    return Source(outcomes, settings, recipe, ends=outcomes.states > states)


def _changed_options(spec: Any) -> dict[str, Any]:
    """Those of an environment's options that its id does not imply."""
    import gymnasium

    implied = gymnasium.registry[spec.id].kwargs if spec.id in gymnasium.registry else {}
    return {
        key: value
        for key, value in spec.kwargs.items()
        if key != "render_mode" and (key not in implied or repr(value) != repr(implied[key]))
    }


def _check_table_is_whole(env: Any, identity: str) -> None:
    core = env.unwrapped
    spaces = [getattr(core, space, None) for space in ("observation_space", "action_space")]
    if not hasattr(core, "P") or any(type(space).__name__ != "Discrete" for space in spaces):
        raise InputError(f"{identity} has no transition table P over discrete states and actions; {_WITHOUT_MODEL}")
    if any(getattr(space, "start", 0) for space in spaces):
        raise InputError(f"{identity} does not number its states and actions from 0; renumber its spaces and table")
    if getattr(core, "fickle_passenger", False):
        raise InputError(f"fickle_passenger acts outside the table of {identity}; turn it off, or, {_WITHOUT_MODEL}")
    while env is not core:
        if type(env).__name__ not in _HARMLESS_WRAPPERS:
            raise InputError(
                f"the table of {identity} does not show what the wrapper {type(env).__name__} does; "
                f"pass env.unwrapped to leave it out, or, {_WITHOUT_MODEL}"
            )
        env = env.env


def _rows(table: Any, states: int, actions: int) -> np.ndarray:
    """A row (state, action, probability, successor, reward, terminated) for each outcome."""
    rows = []
    for state, action in np.ndindex(states, actions):
        try:
            listed = [
                (state, action, float(p), float(to), float(r), bool(end)) for p, to, r, end in table[state][action]
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"P[{state}][{action}] is missing or malformed; it must list tuples "
                "(probability, next state, reward, terminated)"
            ) from error
        for _, _, _, successor, _, ended in listed:
            if not ended and not (successor.is_integer() and 0 <= successor < states):
                raise InputError(f"P[{state}][{action}] leads to {successor:g}; a state is from 0 to {states - 1}")
        rows += listed
    return np.array(rows, np.float64).reshape(-1, 6)


def _appearance(core: Any) -> dict[str, Any]:
    """Names and a map for Gymnasium's own environments."""
    kind = type(core).__name__
    if not type(core).__module__.startswith("gymnasium.") or kind not in _ACTION_NAMES:
        return {}
    if kind == "TaxiEnv":
        return {"action_names": _ACTION_NAMES[kind]}
    shape = core.desc.shape if kind == "FrozenLakeEnv" else core.shape
    return {"action_names": _ACTION_NAMES[kind], "grid": names.Grid(shape, np.argwhere(np.ones(shape)))}

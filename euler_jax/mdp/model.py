"""A finite-horizon, stationary, tabular MDP."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from euler_jax import checks, naming
from euler_jax.checks import InputError
from euler_jax.files import PathLike
from euler_jax.mdp import names
from euler_jax.mdp.formats import gymnasium_table, storage
from euler_jax.mdp.formats.arrays import outcomes_from_arrays
from euler_jax.mdp.formats.source import Source
from euler_jax.mdp.outcomes import Outcomes
from euler_jax.mdp.starts import Start, Starts, by_label
from euler_jax.mdp.units import RewardRange

REWARD_NOISES = ("none", "bernoulli")
LONGEST_HORIZON = 1_000_000
_REPLACEABLE = ("horizon", "start", "start_sequence", "reward_noise", "reward_range")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDP:
    """A model that agents learn in. Take one from `euler_jax.envs`, or bring your own with a `from_` method.

    Attributes:
        horizon: The number of steps in an episode, H.
        start: The distribution of the first state. For a `start_sequence`, its frequencies.
        start_sequence: The first states of episodes 1, 2, ..., repeated when it runs out; or None.
        reward_noise: "none" or "bernoulli".
        reward_range: The least and the most that one step can pay.
        state_names, action_names: Tuples of text, or None where they are only numbered.
    """

    outcomes: Outcomes
    horizon: int
    start: Float[np.ndarray, " states"]
    start_sequence: Int[np.ndarray, " length"] | None
    reward_noise: str
    reward_range: RewardRange
    name: str | None = None
    state_names: names.Names | None = None
    action_names: names.Names | None = None
    grid: names.Grid | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        R: Any,
        horizon: int,
        *,
        start: Start | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str = "none",
        reward_range: tuple[float, float] | None = (0, 1),
        name: str | None = None,
        layout: str | None = None,
        state_names: Iterable[str] | None = None,
        action_names: Iterable[str] | None = None,
    ) -> "MDP":
        """Build a model from its tables. Either may be a SciPy sparse array, and is then never made dense.

        Args:
            P: Transition probabilities [S, A, S], a sparse [S * A, S], or a list with a sparse [S, S] for each
                action. Rows within 1e-5 of summing to 1 are normalised.
            R: Mean rewards: [S], [S, A], or shaped as P.
            horizon: The number of steps in an episode.
            start: The first state, a distribution [S] over it, or {state: probability}. State 0 by default.
            start_sequence: Instead of `start`, the first states of episodes 1, 2, ..., repeated when it runs out.
            reward_noise: "none" pays R itself. "bernoulli" pays one end of `reward_range` or the other, with mean R.
            reward_range: Bounds on one step's reward, or None to read them from R. Agents see rewards rescaled from
                it to [0, 1]; results come back in the units of R.
            name: The model's label in results. By default it is made from a hash of the content.
            layout: "SAS", or "ASS" for pymdptoolbox's [A, S, S], which is the default for a list of sparse matrices.
            state_names, action_names: For files, figures and `start`.
        """
        return assemble(
            outcomes_from_arrays(P, R, layout),
            horizon=horizon,
            start=start,
            start_sequence=start_sequence,
            reward_noise=reward_noise,
            reward_range=reward_range,
            name=name,
            state_names=state_names,
            action_names=action_names,
        )

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        horizon: int | None = None,
        *,
        start: Start | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str | None = None,
        reward_range: tuple[float, float] | None = None,
        name: str | None = None,
        layout: str | None = None,
        decimal: str | None = None,
    ) -> "MDP":
        """Read a CSV table (state, action, next_state, probability, reward) or a .npz archive.

        Options are as in `from_arrays`, and replace what the file says. Where neither says, episodes start in the
        first state, and the reward range is (0, 1) or, if rewards fall outside that, their own least and most.

        Args:
            layout: For an archive of arrays P and R.
            decimal: "," for a table whose numbers have decimal commas.
        """
        try:
            source = storage.read(Path(path), layout, decimal)
            start, start_sequence = by_label(start, start_sequence, source.settings.get("state_names"))
            return _adopt(source, name, horizon, start, start_sequence, reward_noise, reward_range)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_gymnasium(
        cls,
        env: Any,
        horizon: int | None = None,
        *,
        start: Start | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str | None = None,
        reward_range: tuple[float, float] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> "MDP":
        """Read the table `env.unwrapped.P` of a Gymnasium environment, in its own reward units.

        States keep their numbers. Transitions that are marked as terminated lead to one more, which pays 0 for ever.

        Args:
            env: The environment, or its id.
            horizon: By default its time limit.
            start: By default its `initial_state_distrib`. This and the rest are as in `from_file`.
            options: For `gymnasium.make`, when `env` is an id.
        """
        source = gymnasium_table.read(env, options)
        if start is None and start_sequence is None and source.settings["start"] is None:
            raise InputError(f"{source.settings['name']} has no initial_state_distrib; pass start")
        return _adopt(source, name, horizon, start, start_sequence, reward_noise, reward_range)

    def to_file(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a .csv, .tsv or .npz file that `from_file` reads back as this model, bit for bit."""
        storage.write(self, Path(path), overwrite)

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.outcomes.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.outcomes.actions

    @property
    def label(self) -> str:
        """What results call this model."""
        return self.name or f"mdp-{self.fingerprint[:8]}"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that defines the model. Its name is no part of it."""
        return digest(self, self.outcomes.probability, self.outcomes.reward, self.start, self.reward_range).hex()

    def to_arrays(self) -> tuple[Float[np.ndarray, "states actions states"], Float[np.ndarray, "states actions"]]:
        """Dense transition probabilities and mean rewards."""
        checks.memory("the dense transition table", 8 * self.states**2 * self.actions, "use a smaller model")
        outcomes = self.outcomes
        transitions = np.zeros((self.states * self.actions, self.states))
        np.add.at(transitions, (outcomes.pair, outcomes.successor), outcomes.probability)
        return transitions.reshape(self.states, self.actions, self.states), outcomes.expect(outcomes.reward)

    def __repr__(self) -> str:
        return f"<MDP {self.label}: {self.states} states, {self.actions} actions, horizon {self.horizon}>"


def digest(mdp: MDP, *numbers: ArrayLike) -> bytes:
    """SHA-256 of a model's structure and the given numbers."""
    sequence = () if mdp.start_sequence is None else mdp.start_sequence
    sizes = (mdp.states, mdp.actions, mdp.horizon, REWARD_NOISES.index(mdp.reward_noise), len(sequence))
    parts = (sizes, mdp.outcomes.offsets, mdp.outcomes.successor, sequence, *numbers)
    return hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts)).digest()


def require_mdp(caller: str, given: Any) -> None:
    if not isinstance(given, MDP):
        raise InputError(f"{caller} got a {type(given).__name__}; it needs an MDP, such as envs.river_swim()")


def assemble(
    outcomes: Outcomes,
    *,
    horizon: int,
    start: Start | None = None,
    start_sequence: ArrayLike | None = None,
    reward_noise: str = "none",
    reward_range: tuple[float, float] | None = (0, 1),
    name: str | None = None,
    state_names: Iterable[str] | None = None,
    action_names: Iterable[str] | None = None,
    grid: names.Grid | None = None,
) -> MDP:
    """Check the rest of a model against its outcomes. Every loader and environment ends here."""
    state_names = names.checked("state_names", state_names, outcomes.states)
    action_names = names.checked("action_names", action_names, outcomes.actions)
    bounds = RewardRange.around(outcomes.reward) if reward_range is None else RewardRange.checked(reward_range)
    if not (covered := bounds.covers(outcomes.reward)).all():
        at = np.argmin(covered)
        pair = divmod(int(outcomes.pair[at]), outcomes.actions)
        place = checks.place("rewards", pair)
        if state_names or action_names:
            place = f"the reward of {names.word_pair(state_names, action_names, *pair)}"
        raise InputError(f"{place} is {outcomes.reward[at]:.10g}; {bounds.cure}")
    if name is not None and not isinstance(name, str):
        raise InputError(f"name is {name!r}; it must be text")
    starts = Starts(outcomes.states, state_names)
    if start_sequence is None:
        sequence, distribution = None, starts.distribution(0 if start is None else start)
    elif start is not None:
        raise InputError("both start and start_sequence were given; pass only one")
    else:
        sequence = starts.sequence(start_sequence)
        sequence.flags.writeable = False
        distribution = np.bincount(sequence, minlength=outcomes.states) / len(sequence)
    distribution.flags.writeable = False
    return MDP(
        outcomes=outcomes,
        horizon=checks.whole("horizon", horizon, most=LONGEST_HORIZON),
        start=distribution,
        start_sequence=sequence,
        reward_noise=checks.choice("reward_noise", reward_noise, REWARD_NOISES),
        reward_range=bounds,
        name=name,
        state_names=state_names,
        action_names=action_names,
        grid=grid,
    )


def _adopt(source: Source, name: str | None, *given: Any) -> MDP:
    """A loader's model under the caller's settings, which are in the order of `_REPLACEABLE` and go in its label."""
    chosen = {key: value for key, value in zip(_REPLACEABLE, given, strict=True) if value is not None}
    settings: dict[str, Any] = {"reward_range": None} | source.settings
    if chosen.keys() & {"start", "start_sequence"}:
        settings |= {"start": None, "start_sequence": None}
    options = source.recipe["options"] | chosen
    if name is None and settings["name"] is not None:
        shown, implied = ({key: names.brief(value) for key, value in each.items()} for each in (options, settings))
        name = naming.label(settings["name"], shown, implied)
    settings |= chosen | {"name": name}
    if source.ends and np.asarray(settings.get("start"), object).shape == (source.outcomes.states - 1,):
        settings["start"] = [*settings["start"], 0]
    if settings.get("horizon") is None:
        raise InputError("this model sets no horizon; pass one, as horizon=20 or, in a command, -e horizon=20")
    recorded = {key: _plain(value) for key, value in options.items()}
    return replace(assemble(source.outcomes, **settings), recipe=source.recipe | {"options": recorded})


def _plain(option: Any) -> Any:
    """An option in a form that JSON can hold."""
    if isinstance(option, Mapping):
        return {str(key): _plain(value) for key, value in option.items()}
    return option.tolist() if isinstance(option, np.ndarray | np.generic) else option

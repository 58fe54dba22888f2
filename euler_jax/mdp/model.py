"""A finite-horizon, tabular MDP."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.files import PathLike
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import Outcomes
from euler_jax.mdp.settings import (
    ByState,
    RewardRange,
    by_step_if_needed,
    checked_fields,
)
from euler_jax.mdp.stack import Stack

if TYPE_CHECKING:
    from pandas import DataFrame


class Options(TypedDict, total=False):
    """The less common options that every loader takes. `MDP.from_arrays` describes them."""

    reward_sd: float | None
    available: ArrayLike | None
    tolerance: float | None
    discount: float | None
    terminal_reward: ByState | None
    known_end: bool | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDP:
    """A model that agents learn in. Take one from `euler_jax.envs`, or load your own with a `from_` method.

    Attributes:
        horizon: The number of steps in an episode, H.
        start: The distribution of the first state. For a `start_sequence`, its frequencies.
        start_sequence: The first states of episodes 1, 2, ..., repeated when it runs out; or None.
        reward_noise: "none", "bernoulli", or "gaussian" with the standard deviation `reward_sd`.
        reward_range: The least and the most that one step can pay, before any discount or Gaussian noise.
        available: Which actions each state has, by step if that matters; None if it has them all.
        discount, terminal_reward, known_end: As in `from_arrays`.
        state_names, action_names: Tuples of text, or None where they are only numbered.

    Example:
        >>> import euler_jax as ej
        >>> mdp = ej.envs.river_swim()
        >>> mdp.states, mdp.actions, mdp.horizon
        (6, 2, 20)
    """

    outcomes: Outcomes
    horizon: int
    start: Float[np.ndarray, " states"]
    start_sequence: Int[np.ndarray, " length"] | None
    reward_noise: str
    reward_range: RewardRange
    reward_sd: float | None = None
    available: Bool[np.ndarray, "*steps states actions"] | None = None
    discount: float = 1.0
    terminal_reward: Float[np.ndarray, " states"] | None = None
    known_end: bool = False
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
        horizon: int | None = None,
        *,
        start: ByState | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str = "none",
        reward_range: tuple[float, float] | None = (0, 1),
        name: str | None = None,
        layout: str | None = None,
        state_names: Iterable[str] | None = None,
        action_names: Iterable[str] | None = None,
        **options: Unpack[Options],
    ) -> "MDP":
        """Build a model from its tables. Either may be a SciPy sparse array, and is then never made dense.

        Args:
            P: Transition probabilities [S, A, S], a sparse [S * A, S], or a list with a sparse [S, S] for each action.
                Integers [S, A] are the next states of a deterministic model, where -1 ends the episode.
            R: Mean rewards: [S], [S, A], [H, S, A] in the layout "HSAS", or shaped as P.
            horizon: The number of steps in an episode. The layout "HSAS" supplies it.
            start: The first state, a distribution [S] over it, or {state: probability}. State 0 by default,
                unless that state leads to no other, in which case the option is required.
            start_sequence: Instead of `start`, the first states of episodes 1, 2, ..., repeated when it runs out.
            reward_noise: "none" pays R itself. "bernoulli" pays one end of `reward_range` or the other, with mean R.
                "gaussian" adds noise whose standard deviation is `reward_sd`.
            reward_range: Bounds on one step's reward, or None to read them from R. Agents see rewards rescaled from
                it to [0, 1]; results come back in the units of R.
            name: The model's label in results. By default it is made from a hash of the content.
            layout: "SAS"; "ASS" for pymdptoolbox's [A, S, S], the default for a list of sparse matrices; "SSA" for
                MATLAB's [S, S, A]; "HSAS" for [H, S, A, S], a model that changes with the step; or "SA" for next
                states. It is required where P would make another valid model in another layout.
            state_names, action_names: For files, figures and `start`.
            available: Booleans [S, A] or [H, S, A]. What P and R hold for an unavailable pair is not read.
            tolerance: How far a row of P may be from summing to 1 and still be normalised. By default 1e-5.
            discount: The reward of step t, from 0, is weighed by discount^t.
            terminal_reward: [S] or {state: reward}, paid on the state after the last step and weighed by discount^H.
            known_end: Whether agents are told which states end an episode: see `ends`.

        Returns:
            The model.

        Example:
            >>> import euler_jax as ej
            >>> P = [[[0.5, 0.5]], [[0.0, 1.0]]]  # two states and one action
            >>> ej.solve(ej.MDP.from_arrays(P, [[0.0], [1.0]], horizon=2)).start_value
            0.5
        """
        from euler_jax import io

        return io.from_arrays(
            P,
            R,
            horizon=horizon,
            start=start,
            start_sequence=start_sequence,
            reward_noise=reward_noise,
            reward_range=reward_range,
            name=name,
            layout=layout,
            state_names=state_names,
            action_names=action_names,
            **options,
        )

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        horizon: int | None = None,
        *,
        start: ByState | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str | None = None,
        reward_range: tuple[float, float] | None = None,
        name: str | None = None,
        layout: str | None = None,
        decimal: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        rewards: "PathLike | DataFrame | None" = None,
        **options: Unpack[Options],
    ) -> "MDP":
        """Read a CSV table (state, action, next_state, probability, reward, and any step) or a .npz archive.

        Options are as in `from_arrays`, and replace what the file says. Where neither says, episodes start in the
        first state that has rows, and the reward range is (0, 1) or, if rewards fall outside that, their own least
        and most. A pair with no rows is unavailable, and a state with no rows ends the episode.

        Args:
            path: The file, whose suffix is .csv, .tsv, .txt or .npz.
            horizon, start, start_sequence, reward_noise, reward_range, name, options: As in `from_arrays`.
            layout: The order of the axes, as in `from_arrays`, for an archive of arrays P and R.
            decimal: "," for a table whose numbers have decimal commas.
            columns: The file's name for each column or array, as in {"state": "from"} or {"P": "T"}. A value of None
                says that the file has no such column.
            rewards: A second table that holds the rewards, by state, by pair or by transition.

        Returns:
            The model.

        Example:
            >>> import euler_jax as ej
            >>> ej.envs.fork().to_file("fork.csv")
            >>> ej.MDP.from_file("fork.csv", horizon=5).horizon
            5
        """
        from euler_jax import io

        return io.from_file(
            path,
            horizon=horizon,
            start=start,
            start_sequence=start_sequence,
            reward_noise=reward_noise,
            reward_range=reward_range,
            name=name,
            layout=layout,
            decimal=decimal,
            columns=columns,
            rewards=rewards,
            **options,
        )

    @classmethod
    def from_table(
        cls,
        frame: "DataFrame",
        horizon: int | None = None,
        *,
        start: ByState | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str | None = None,
        reward_range: tuple[float, float] | None = None,
        name: str | None = None,
        decimal: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        rewards: "PathLike | DataFrame | None" = None,
        **options: Unpack[Options],
    ) -> "MDP":
        """Read a pandas DataFrame as `from_file` reads a CSV table. Named levels of its index count as columns.

        Args:
            frame: A table with the columns state, action, next_state, probability and reward, and optionally step.
            horizon, start, start_sequence, reward_noise, reward_range, name, options: As in `from_file`.
            decimal, columns, rewards: As in `from_file`.

        Returns:
            The model.

        Example:
            >>> import euler_jax as ej
            >>> import pandas as pd
            >>> row = {"state": "on", "action": "wait", "next_state": "on", "probability": 1.0, "reward": 0.5}
            >>> ej.solve(ej.MDP.from_table(pd.DataFrame([row]), horizon=4)).start_value
            2.0
        """
        from euler_jax import io

        return io.from_table(
            frame,
            horizon=horizon,
            start=start,
            start_sequence=start_sequence,
            reward_noise=reward_noise,
            reward_range=reward_range,
            name=name,
            decimal=decimal,
            columns=columns,
            rewards=rewards,
            **options,
        )

    @classmethod
    def from_gymnasium(
        cls,
        env: Any,
        horizon: int | None = None,
        *,
        start: ByState | None = None,
        start_sequence: ArrayLike | None = None,
        reward_noise: str | None = None,
        reward_range: tuple[float, float] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> "MDP":
        """Read the table `P` of a Gymnasium environment or of one of its wrappers, in its own reward units.

        States keep their numbers. Transitions that are marked as terminated lead to one more, which pays 0 for ever.

        Args:
            env: The environment, or its id.
            horizon: By default its shortest time limit.
            start: By default its `initial_state_distrib` or `isd`.
            start_sequence, reward_noise, reward_range, name: As in `from_file`.
            options: The other options of `from_arrays`, and those of `gymnasium.make` when `env` is an id.

        Returns:
            The model.

        Example:
            >>> import euler_jax as ej
            >>> ej.MDP.from_gymnasium("FrozenLake-v1").horizon  # doctest: +SKIP
            100
        """
        from euler_jax import io

        return io.from_gymnasium(
            env,
            horizon=horizon,
            start=start,
            start_sequence=start_sequence,
            reward_noise=reward_noise,
            reward_range=reward_range,
            name=name,
            **options,
        )

    def to_file(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a .csv, .tsv or .npz file that `from_file` reads back as this model, bit for bit.

        Args:
            path: The file, whose suffix chooses the format.
            overwrite: Whether to replace a file that exists.

        Example:
            >>> import euler_jax as ej
            >>> ej.envs.chain().to_file("chain.npz")
            >>> ej.MDP.from_file("chain.npz").fingerprint == ej.envs.chain().fingerprint
            True
        """
        from euler_jax import io

        io.to_file(self, path, overwrite)

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.outcomes.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.outcomes.actions

    @property
    def stage_dependent(self) -> bool:
        """Whether each step has transitions and rewards of its own."""
        return self.outcomes.layers > 1

    @cached_property
    def ends(self) -> Bool[np.ndarray, "*steps states"] | None:
        """The states that end an episode, by step if that matters; None if there are none.

        From such a state every action stays put and pays 0 to the last, and there is no terminal reward.
        """
        ends = self.stack.ends[0]
        return by_step_if_needed(ends) if ends.any() else None

    @property
    def label(self) -> str:
        """The model's label in results: its name, or else a hash of its content."""
        return self.name or f"mdp-{self.fingerprint[:8]}"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that defines the model. Its name is no part of it."""
        return self.stack.fingerprints[0]

    @cached_property
    def instance_key(self) -> UInt32[np.ndarray, "2"]:
        """The model's part of the random key of each run on it: see `Stack.instance_keys`."""
        return self.stack.instance_keys[0]

    @property
    def stack(self) -> Stack:
        """The model's numbers as a stack of one, the form in which models are solved, hashed and tabulated."""
        return Stack.of([self])

    def to_arrays(self) -> tuple[Float[np.ndarray, "*pairs states"], Float[np.ndarray, "*pairs"]]:
        """Build the dense tables of the model.

        Returns:
            P [S, A, S] and the mean rewards [S, A], after any axis of steps. Both are 0 for an unavailable pair.

        Example:
            >>> import euler_jax as ej
            >>> [table.shape for table in ej.envs.river_swim().to_arrays()]
            [(6, 2, 6), (6, 2)]
        """
        outcomes, pairs = self.outcomes, len(self.outcomes.offsets) - 1
        checks.memory("the dense transition table", 8 * pairs * self.states, "use a smaller model")
        real = np.broadcast_to(True if self.available is None else self.available, outcomes.shape)
        transitions = np.zeros((pairs, self.states))
        np.add.at(transitions, (outcomes.pair, outcomes.successor), outcomes.probability * real.ravel()[outcomes.pair])
        return transitions.reshape(*real.shape, self.states), np.where(real, outcomes.expect(outcomes.reward), 0)

    def __repr__(self) -> str:
        sizes = f"{self.states} states, {self.actions} actions, horizon {self.horizon}"
        return f"<MDP {self.label}: {'; '.join([sizes, *traits(self)])}>"


def traits(mdp: MDP) -> list[str]:
    """List, in a phrase each, the optional features that a model has, such as a discount."""
    found = []
    if mdp.stage_dependent:
        found.append("stage-dependent")
    if mdp.discount < 1:
        found.append(f"discount {mdp.discount:.10g}")
    if mdp.terminal_reward is not None:
        found.append("a terminal reward")
    if mdp.available is not None:
        steps = " over all steps" if mdp.available.ndim == 3 else ""
        found.append(f"{(~mdp.available).sum():,} of {mdp.available.size:,} pairs unavailable{steps}")
    if mdp.ends is not None:
        ends = names.describe_states(mdp.state_names, np.flatnonzero(mdp.ends.reshape(-1, mdp.states)[-1]))
        steps = " (at some steps)" if mdp.ends.ndim == 2 else ""
        known = ", as agents know" if mdp.known_end else ""
        found.append(f"ends in {ends}{steps}{known}")
    return found


def describe_start(mdp: MDP) -> str:
    """Write the sentence that says in which states a model's episodes start."""
    return f"Episodes start in {names.describe_states(mdp.state_names, np.flatnonzero(mdp.start)).removesuffix('.')}."


def require_mdp(caller: str, given: Any) -> None:
    """Refuse anything but one model."""
    if not isinstance(given, MDP):
        raise InputError(f"{caller} got a {type(given).__name__}; it needs an MDP, such as envs.river_swim()")


def assemble(outcomes: Outcomes, recipe: Mapping[str, Any] | None = None, **settings: Any) -> MDP:
    """Make a model from its outcomes and the arguments of `checked_fields`. Every loader and family ends here."""
    mdp = MDP(**checked_fields(outcomes, **settings), recipe=recipe or {})
    if mdp.known_end and mdp.ends is None:
        raise InputError(
            "known_end is true, but no state ends the episode by staying put and paying 0 under every action, "
            "with no terminal reward; leave that option out"
        )
    return mdp

"""Many models of one size, held as arrays with a leading axis."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.model import MDP, assemble
from euler_jax.mdp.outcomes import Outcomes, frozen
from euler_jax.mdp.settings import RewardRange
from euler_jax.mdp.stack import CHUNK_ENTRIES, Stack

# At the peak of building a batch, when its chunks are joined, every array exists twice.
_BYTES_PER_OUTCOME, _BYTES_PER_PAIR, _BYTES_PER_STATE, _BYTES_PER_MODEL = 2 * 24, 3 * 8, 2 * 16, 1200


class Description(NamedTuple):
    """The fields of an `MDP` that name it and record how it was made. They affect no result."""

    name: str | None
    state_names: names.Names | None
    action_names: names.Names | None
    grid: names.Grid | None
    recipe: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDPBatch(Stack, Sequence[MDP]):
    """Models of one size, which are built, solved, measured and simulated together.

    A batch is a sequence of `MDP`s: an integer index gives a model, and a slice, an array of indices or a boolean
    mask gives a smaller batch. A member has the results that it has alone, bit for bit.

    Attributes:
        states, actions, horizon: The sizes that the members share.
        labels, fingerprints, recipes: Lists with an entry for each member.

    Example:
        >>> import euler_jax as ej
        >>> batch = ej.envs.instances("garnet", 100, states=10)
        >>> values = ej.solve(batch).start_value
        >>> values.shape, bool(values[7] == ej.solve(batch[7]).start_value)
        ((100,), True)
    """

    descriptions: NDArray[np.object_]

    @classmethod
    def from_arrays(cls, P: ArrayLike, R: ArrayLike, horizon: int | None = None, **options: Any) -> "MDPBatch":
        """Build a batch from dense tables whose first axis counts the models.

        Args:
            P: Transition probabilities [N, S, A, S]. With `layout`, the axes after the first are in that order.
                Where S = A, `layout` is required.
            R: Mean rewards: [N, S], [N, S, A], [N, H, S, A] in the layout "HSAS", or shaped as P.
            horizon: The number of steps in an episode.
            options: Those of `MDP.from_arrays`, which apply to every member. `start` and `terminal_reward` may also
                be [N, S], with a row for each. `name="x"` labels the members "x[0]", "x[1]" and so on.

        Returns:
            A batch whose member n is `MDP.from_arrays(P[n], R[n], horizon, **options)`.

        Example:
            >>> import numpy as np, euler_jax as ej
            >>> rewards = np.array([[[0.1, 0.2]], [[0.5, 0.3]], [[0.0, 1.0]]])  # three two-armed bandits
            >>> ej.solve(ej.MDPBatch.from_arrays(np.ones((3, 1, 2, 1)), rewards, horizon=2)).start_value
            array([0.4, 1. , 2. ])
        """
        from euler_jax.io.arrays import batch_from_arrays

        return batch_from_arrays(P, R, horizon, options)

    @classmethod
    def from_models(cls, mdps: Iterable[MDP]) -> "MDPBatch":
        """Join models that have the same sizes and kind of reward noise into a batch.

        `simulate` takes any list of models, and needs no such call.

        Args:
            mdps: One or more models. They must also agree in `stage_dependent`, in `known_end`, in the shape of
                `available`, and in whether they have a `start_sequence`.

        Returns:
            A batch with these members, in this order.

        Example:
            >>> import euler_jax as ej
            >>> ej.MDPBatch.from_models(ej.envs.fork(gap=gap) for gap in (0.2, 0.3)).labels
            ['fork(gap=0.2)', 'fork(gap=0.3)']
        """
        mdps = list(mdps)
        if not mdps:
            raise InputError("mdps is empty; a batch needs at least one MDP")
        for index, mdp in enumerate(mdps):
            if not isinstance(mdp, MDP):
                raise InputError(f"mdps[{index}] is a {type(mdp).__name__}; a batch needs MDPs")
        if len(set(map(form, mdps))) > 1:
            index = next(index for index, mdp in enumerate(mdps) if form(mdp) != form(mdps[0]))
            name, own, first = form(mdps[index]).first_difference(form(mdps[0]))
            raise InputError(
                f"mdps[{index}] has {name} = {own!r} and mdps[0] has {first!r}; the members of a batch must agree, "
                "so keep these in a list"
            )
        described = operator.attrgetter(*Description._fields)
        return cls.of(mdps, descriptions=np.fromiter((Description(*described(mdp)) for mdp in mdps), object))

    def per_model(self) -> dict[str, NDArray[Any]]:
        """Return the fields that have a leading axis of models, by name."""
        return super().per_model() | {"descriptions": self.descriptions}

    def renamed(self, labels: Iterable[str], recipes: Iterable[Any]) -> "MDPBatch":
        """Return the same models under other labels and recipes."""
        described = (
            Description(label, old.state_names, old.action_names, old.grid, recipe)
            for old, label, recipe in zip(self.descriptions, labels, recipes, strict=True)
        )
        return replace(self, descriptions=np.fromiter(described, object))

    @cached_property
    def labels(self) -> list[str]:
        """The label of each model in results."""
        return [each.name or f"mdp-{self.fingerprints[index][:8]}" for index, each in enumerate(self.descriptions)]

    @property
    def recipes(self) -> list[Any]:
        """How each model was made: the name of its family and its options, where those are known."""
        return [each.recipe for each in self.descriptions]

    @overload
    def __getitem__(self, index: int | np.integer) -> MDP: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> "MDPBatch": ...
    def __getitem__(self, index: Any) -> "MDP | MDPBatch":
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        if np.ndim(index):
            return self.take(np.arange(len(self))[index].ravel())
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for a batch of {len(self):,} models")
        return self._member(operator.index(index) % len(self))

    def _member(self, index: int) -> MDP:
        terminal = self.terminal_reward[index]
        return MDP(
            outcomes=replace(self.outcomes.take(np.array([index])), models=None),
            horizon=self.horizon,
            start=self.start[index],
            start_sequence=None if self.start_sequence is None else self.start_sequence[index],
            reward_noise=self.reward_noise,
            reward_range=RewardRange(float(self.low[index]), float(self.high[index])),
            reward_sd=float(self.reward_sd[index]) if self.reward_noise == "gaussian" else None,
            available=None if self.available is None else self.available[index],
            discount=float(self.discount[index]),
            terminal_reward=terminal if terminal.any() else None,
            known_end=self.known_end,
            **self.descriptions[index]._asdict(),
        )

    def __iter__(self) -> Iterator[MDP]:
        return map(self._member, range(len(self)))

    # A member is built anew at each access, so it is recognised by its content and not by its identity.

    def __contains__(self, value: object) -> bool:
        return self.count(value) > 0

    def count(self, value: Any) -> int:
        """Count the members that have the same content as a model, whatever their names.

        Args:
            value: The model.

        Returns:
            The number of members that have its fingerprint.

        Example:
            >>> import euler_jax as ej
            >>> ej.envs.instances("garnet", 5).count(ej.envs.garnet(seed=3))
            1
        """
        return self.fingerprints.count(getattr(value, "fingerprint", ""))

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """Find the first member that has the same content as a model, whatever its name.

        Args:
            value: The model. A `ValueError` is raised if no member has its fingerprint.
            start, stop: The range of indices to search, as for a list.

        Returns:
            The member's index.

        Example:
            >>> import euler_jax as ej
            >>> ej.envs.instances("garnet", 5).index(ej.envs.garnet(seed=3))
            3
        """
        return self.fingerprints.index(getattr(value, "fingerprint", ""), start, len(self) if stop is None else stop)

    def __add__(self, other: Iterable[MDP]) -> list[MDP]:
        return [*self, *other]

    def __radd__(self, other: Iterable[MDP]) -> list[MDP]:
        return [*other, *self]

    def __repr__(self) -> str:
        return f"<MDPBatch of {len(self):,}: {self.states} states, {self.actions} actions, horizon {self.horizon}>"


class Form(NamedTuple):
    """What the members of a batch have in common."""

    states: int
    actions: int
    horizon: int
    stage_dependent: bool
    reward_noise: str
    known_end: bool
    mask_shape: tuple[int, ...] | None
    has_start_sequence: bool

    def first_difference(self, other: "Form") -> tuple[str, Any, Any]:
        """Return the first field in which two unequal forms differ: its name, this form's value and the other's."""
        return next(row for row in zip(self._fields, self, other, strict=True) if row[1] != row[2])


def form(models: MDP | Stack) -> Form:
    """Return the form of a model, or of the members of a batch."""
    leading_axes = 1 if isinstance(models, Stack) else 0
    mask = None if models.available is None else models.available.shape[leading_axes:]
    sizes = models.states, models.actions, models.horizon, models.stage_dependent
    return Form(*sizes, models.reward_noise, models.known_end, mask, models.start_sequence is not None)


def build_in_chunks(count: int, first: MDP, chunk: Callable[[range], MDPBatch], entries: int) -> MDPBatch:
    """Build a batch a chunk at a time, after checking that it fits in memory.

    Args:
        count: The number of members.
        first: A member, which gives the sizes.
        chunk: The function that builds the members that have the given indices.
        entries: About how many outcomes all the members have together.
    """
    pairs = len(first.outcomes.offsets)
    each = _BYTES_PER_PAIR * pairs + _BYTES_PER_STATE * first.states + _BYTES_PER_MODEL
    checks.memory(f"a batch of {count:,} such models", count * each + _BYTES_PER_OUTCOME * entries, "ask for fewer")
    size = max(1, CHUNK_ENTRIES * count // max(entries, count * pairs))
    return concatenate([chunk(range(count)[start : start + size]) for start in range(0, count, size)])


def concatenate(batches: Sequence[MDPBatch]) -> MDPBatch:
    """Join batches that are known to have one `form`."""
    first = batches[0]
    if len(batches) == 1:
        return first
    arrays = {name: frozen(np.concatenate([getattr(batch, name) for batch in batches])) for name in first.per_model()}
    return replace(first, outcomes=Outcomes.concatenate([batch.outcomes for batch in batches]), **arrays)


def batch_like(template: MDP, outcomes: Outcomes, **per_model: NDArray[Any]) -> MDPBatch:
    """Make a batch of these outcomes. The fields that `per_model` does not give are copied from `template`."""
    one = MDPBatch.from_models([template])
    arrays = {name: array.repeat(outcomes.models or 0, axis=0) for name, array in one.per_model().items()}
    return replace(one, outcomes=outcomes, **{name: frozen(array) for name, array in (arrays | per_model).items()})


def batch_from_tables(successor: ArrayLike, probability: ArrayLike, reward: ArrayLike, **settings: Any) -> MDPBatch:
    """Build stationary models from three arrays that broadcast to [models, states, actions, outcomes].

    All the models share the `settings`, which are those of `assemble`. They are checked on the first model only, so
    the caller must know that every reward is in range.
    """
    models, states, actions, _ = np.broadcast_shapes(*map(np.shape, (successor, probability, reward)))
    model, state, action, _ = np.ogrid[:models, :states, :actions, :1]
    columns: dict[str, Any] = {"successor": successor, "probability": probability, "reward": reward}
    outcomes = Outcomes.gather(states, actions, 1, models, model=model, state=state, action=action, **columns)
    return batch_like(assemble(replace(outcomes.take(np.array([0])), models=None), **settings), outcomes)


def stacked(caller: str, given: Any) -> Stack:
    """Return a batch as it is, and a model as a stack of one. Refuse anything else."""
    if isinstance(given, MDP):
        return given.stack
    if not isinstance(given, MDPBatch):
        raise InputError(
            f"{caller} got a {type(given).__name__}; it needs an MDP, such as envs.river_swim(), or an MDPBatch"
        )
    if not given:
        raise InputError(f"{caller} got an empty batch; it needs at least one model")
    return given

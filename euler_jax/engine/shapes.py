"""Work out the shape of each model, and group the models that can share a compiled program."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray

from euler_jax.agents import Setting
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import concatenate, form
from euler_jax.mdp.stack import Stack

FAN_IN = 8  # the longest list that XLA sums in one vectorised loop; longer ones are cut into blocks of it
# A model is ragged if its longest list exceeds _RAGGED_LENGTH, and padding all the lists to that length would
# multiply their size by more than _RAGGED_WASTE.
_RAGGED_LENGTH, _RAGGED_WASTE = 16, 3
_ROW_OVERHEAD = 2  # what a row of a ragged model costs besides its slots, in slots


class Shape(NamedTuple):
    """All that a compiled program knows of a model. Instances of one shape share a program.

    Sizes are rounded up, so that similar models have the same shape.

    Attributes:
        outcomes: The slots in each pair's outcome list or, for a ragged model, in each row.
        sequence: The room for a start sequence, or 0.
        mask: The shape of `available`, or None.
        discounted: Whether there is a discount, or a terminal reward that differs between states.
        rows: The rows that the outcome lists of a ragged model are cut into, or 0 if they are padded to one length.
        longest: For a ragged model, a bound on the slots of one pair. See `widest`.
        extra_range: By how much a terminal reward lets the rescaled values exceed the horizon. See `ceiling`.
    """

    states: int
    actions: int
    outcomes: int
    horizon: int
    reward_noise: str
    sequence: int
    stage_dependent: bool
    mask: tuple[int, ...] | None
    known_end: bool
    discounted: bool = False
    rows: int = 0
    longest: int = 0
    extra_range: int = 0

    @classmethod
    def of(cls, mdp: MDP) -> "Shape":
        """Return the shape of one model."""
        return next(iter(members_by_shape(mdp.stack)))

    def setting(self, floats: type = np.float32, whole_numbers: type = np.int32) -> Setting:
        """Return what an agent would be told, with placeholder numbers. That is enough to trace it."""
        plain = Setting(
            states=self.states,
            actions=self.actions,
            horizon=self.horizon,
            planned_episodes=floats(1),
            episode=whole_numbers(1),
            stage_dependent=self.stage_dependent,
            mask=self.mask and np.ones(self.mask, bool),  # type: ignore[arg-type]
        )
        if not self.discounted:
            return plain
        terminal_value = np.zeros(self.states, floats)
        return replace(
            plain,
            ceiling=self.ceiling,
            discount=floats(1),
            terminal_value=terminal_value,
            largest_value=floats(self.ceiling),
        )

    @property
    def ceiling(self) -> int:
        """A whole number, at least the horizon, that no rescaled value exceeds."""
        return self.horizon + self.extra_range

    @property
    def widest(self) -> int:
        """A bound on the slots that one pair has."""
        return self.longest or self.outcomes

    @property
    def lists(self) -> tuple[int, int, int]:
        """The shape of the outcome lists at one step."""
        return (self.rows, 1, self.outcomes) if self.rows else (self.states, self.actions, self.outcomes)

    @property
    def entries(self) -> int:
        """The size of the outcome lists at one step, with their padding."""
        return math.prod(self.lists)

    @property
    def effort(self) -> int:
        """One run's work in an episode, in arbitrary units."""
        return self.horizon * (self.entries + 32)

    @property
    def count_bytes(self) -> int:
        """The approximate bytes, in float32, of one set of counts and the estimates that come from it."""
        return 4 * (5 * self.entries + 10 * self.states * self.actions)

    @property
    def plan_bytes(self) -> int:
        """The approximate bytes, in float32, of one run's plan and episode."""
        return 4 * 3 * self.horizon * (self.states + 2)

    @property
    def table_bytes(self) -> int:
        """The approximate bytes, in float32, of one instance's `Tables`."""
        lists = 5 * self.entries * (self.horizon if self.stage_dependent else 1)
        layout = self.rows + 2 * self.states * self.actions if self.rows else 0
        by_step = self.horizon * self.states * (self.actions + 2 + self.known_end)
        return 4 * (lists + layout + by_step + math.prod(self.mask or (0,)) + self.sequence)


class Part(NamedTuple):
    """The models that have one shape, and their positions among all the models."""

    shape: Shape
    indices: Int[np.ndarray, " models"]
    batch: MDPBatch


def by_shape(models: MDP | MDPBatch | Iterable[MDP | MDPBatch]) -> list[Part]:
    """Sort models into batches that can each share a compiled program, in the order of their first members."""
    items = [models] if isinstance(models, MDP | MDPBatch) else list(models)
    batches: list[tuple[NDArray[np.int64], MDPBatch]] = []
    singles: dict[Any, dict[int, MDP]] = defaultdict(dict)
    position = 0
    for item in items:
        if isinstance(item, MDP):
            singles[form(item)][position] = item
            position += 1
        elif len(item):
            batches.append((position + np.arange(len(item)), item))
            position += len(item)
    batches += [(np.array(list(alike)), MDPBatch.from_models(alike.values())) for alike in singles.values()]

    pieces = defaultdict(list)
    for positions, batch in batches:
        for shape, members in members_by_shape(batch).items():
            pieces[shape].append((positions[members], batch if len(members) == len(batch) else batch[members]))
    parts = []
    for shape, found in pieces.items():
        indices = np.concatenate([positions for positions, _ in found])
        batch = concatenate([batch for _, batch in found])
        parts.append(Part(shape, np.sort(indices), batch[indices.argsort()] if len(found) > 1 else batch))
    return sorted(parts, key=lambda part: part.indices[0])


def members_by_shape(models: Stack) -> dict[Shape, Int[np.ndarray, " members"]]:
    """Find the shape of each model, which depends on that model alone."""
    sizes = np.hstack([_sizes(chunk) for _, chunk in models.chunks()])
    order = np.lexsort(sizes)
    changes = np.flatnonzero(np.diff(sizes[:, order], axis=1).any(axis=0)) + 1
    mask = form(models).mask_shape
    found = {}
    for members in np.split(order, changes):
        outcomes, sequence, discounted, *rest = map(int, sizes[:, members[0]])
        first = models.states, models.actions, outcomes, models.horizon, models.reward_noise, sequence
        found[Shape(*first, models.stage_dependent, mask, models.known_end, bool(discounted), *rest)] = members
    return found


def _sizes(models: Stack) -> Float[np.ndarray, "6 models"]:
    """Return the fields of `Shape` that can differ within a batch."""
    counts = slots_needed(models)
    widest = counts.max(axis=1)
    outcomes = np.where(widest <= FAN_IN, widest, widest + -widest % FAN_IN)
    rows, longest, sequence = np.zeros((3, len(models)))
    ragged = (widest > _RAGGED_LENGTH) & (outcomes * counts.shape[1] > _RAGGED_WASTE * counts.sum(axis=1))
    if ragged.any():
        widths = np.arange(1, FAN_IN + 1)
        needed = np.stack([(-(-counts[ragged] // width)).sum(axis=1) for width in widths], axis=1)
        best = (needed * (widths + _ROW_OVERHEAD)).argmin(axis=1)
        outcomes[ragged] = widths[best]
        rows[ragged] = _round_up(needed[np.arange(len(best)), best], bits=3)
        longest[ragged] = _round_up(widest[ragged] + -widest[ragged] % widths[best], bits=1)
    if models.start_sequence is not None:
        sequence = _round_up(np.array(list(map(len, models.start_sequence))), bits=1)
    discounted = (models.discount < 1) | models.rescaled_terminal_reward.any(axis=1)
    excess = models.value_ranges.max(axis=1).round(9) - models.horizon
    return np.stack([outcomes, sequence, discounted, rows, longest, np.ceil(np.maximum(excess, 0))])


def _round_up(numbers: NDArray[Any], bits: int) -> NDArray[Any]:
    """Round positive whole numbers up to that many significant bits."""
    unit = 2 ** np.maximum(np.frexp(numbers)[1] - bits, 0)
    return numbers + -numbers % unit


def slots_needed(models: Stack) -> Int[np.ndarray, "models pairs"]:
    """Return the most outcomes that each pair has at any step."""
    return np.diff(models.outcomes.offsets).reshape(len(models), models.outcomes.layers, -1).max(axis=1)

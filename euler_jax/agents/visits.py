"""Agents that learn at each visit, by elementwise formulas that every backend runs."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from euler_jax.agents.base import NO_ACTION, Episode, GeneralAgent, Proposal, Setting
from euler_jax.agents.empirical import (
    ends,
    mask_unavailable,
    next_values,
    reached,
    shifted,
    update_played,
    value_caps,
    visited,
)
from euler_jax.checks import InputError
from euler_jax.compiler import draws


@dataclasses.dataclass(frozen=True, kw_only=True)
class Visit(ABC):
    """One step that was played. Its values of the next step are from before this episode, and are discounted.

    Attributes:
        reward: What the step paid.
        next_value: V of the state that it led to. After the episode's last step it is exact.
        next_kept: What the agent keeps for that state, not discounted, or zeros after the last step.
        is_last: Whether the episode ends here, at the horizon or at a known end.
        steps_left: The most that this step and those after it can pay, as in `Moments`.
        successor_values: V of each successor, for the fields in `by_successor`.
    """

    reward: Array
    next_value: Array
    next_kept: Any
    is_last: Array
    steps_left: Array
    successor_values: Array

    @abstractmethod
    def reached(self, by_successor: Array) -> Array:
        """Return the entry for the state that the step led to."""

    @abstractmethod
    def highest(self, by_copy: Array) -> Array:
        """Return the largest entry over the copies."""

    @abstractmethod
    def beta(self, a: Array | float, b: Array | float) -> Array:
        """Draw afresh from Beta(a, b), for positive a and b: one for each copy, if the agent has copies."""


class _Memory(NamedTuple):
    entries: Any
    kept: Any


class VisitAgent(GeneralAgent):
    """An agent with entries for each step, state and action, which change only when that pair is played there.

    It supplies elementwise `jnp` formulas for one pair. The entries are a NamedTuple of numbers, or of pytrees of them,
    and it plays the action with the highest `q`; ties go to the lowest index. Overriding `start`, `plan` or `update`
    keeps it on JAX.

    Attributes:
        has_upper: Whether V is an upper bound on V*. Otherwise results hold NaN for it.
        by_successor: The fields that have a number for each successor.
        by_copy: The fields that have several copies.
        copies: How many copies those have.
    """

    has_upper = True
    by_successor = ()
    by_copy = ()
    copies = 0

    @abstractmethod
    def first_entries(self, steps_left: Array, setting: Setting) -> Any:
        """Return a pair's entries before its first visit. One number serves all of a field's successors or copies."""

    @abstractmethod
    def at_visit(self, entries: Any, visit: Visit, setting: Setting) -> Any:
        """Return the pair's entries after a visit."""

    def first_kept(self, steps_left: Array, setting: Setting) -> Any:
        """Return a pytree of numbers that a state keeps beside its pairs' entries, before its first visit."""
        return None

    def kept_after_visit(self, kept: Any, best: Array, setting: Setting) -> Any:
        """Return what a state keeps once the pair played there has been updated. `best` is its highest `q`."""
        return kept

    def state_value(self, best: Array, kept: Any, steps_left: Array, setting: Setting) -> Array:
        """Return V, from the state's highest `q` and what it keeps."""
        return jnp.minimum(best, steps_left)

    def start(self, setting: Setting) -> Any:
        def by_step(table: Array, *axes: int) -> Array:
            return jnp.broadcast_to(table[:, *[None] * len(axes), ...], (len(table), *axes, *table.shape[1:]))

        seen = self._for_formulas(setting)
        entries, kept = jax.vmap(lambda left: initial_entries(self, left, seen))(value_caps(setting))
        entries = jax.tree.map(lambda table: by_step(table, setting.states, setting.actions), entries)
        entries = entries._replace(q=mask_unavailable(entries.q, setting))
        return _joined(entries, jax.tree.map(lambda table: by_step(table, setting.states), kept))

    def plan(self, memory: Any, setting: Setting, key: PRNGKeyArray) -> Proposal:
        policy, values = _split(memory).entries.q.argmax(axis=-1), self._values(memory, setting)
        if self.has_upper:
            return Proposal(policy, upper=values)
        return Proposal(jnp.where(jnp.isnan(values), NO_ACTION, policy))

    def update(self, memory: Any, episode: Episode, setting: Setting) -> Any:
        """Update all steps at once, since each reads only the next step's values from before this episode."""
        (entries, kept), values, steps = _split(memory), self._values(memory, setting), jnp.arange(setting.horizon)
        is_last, successors = ends(episode) | (steps == setting.horizon - 1), episode.states[1:]
        seen = {
            "reward": episode.rewards,
            "next_value": reached(values, episode, setting),
            "next_kept": jax.tree.map(
                lambda t: jnp.where(is_last, t.dtype.type(0), shifted(t)[steps, successors]), kept
            ),
            "is_last": is_last,
            "steps_left": value_caps(setting),
            "successor_values": next_values(values, setting),
            "step": steps,
            "successor": successors,
        }

        def one_step(old: Any, seen: dict[str, Any]) -> Any:
            visit = _Played(**seen, key=setting.key, copies=self.copies, numbers=itertools.count())
            return updated_entries(self, old, visit, self._for_formulas(setting))

        entries = update_played(entries, episode, lambda old: jax.vmap(one_step)(old, seen))
        met = jnp.zeros(values.shape, bool).at[visited(episode)[:2]].set(episode.taken)
        settle = jax.vmap(jax.vmap(lambda kept, best: updated_kept(self, kept, best, self._for_formulas(setting))))
        after = settle(kept, entries.q.max(axis=-1))
        return _joined(entries, jax.tree.map(lambda new, old: jnp.where(met, new, old), after, kept))

    def _values(self, memory: Any, setting: Setting) -> Float[Array, "horizon states"]:
        entries, kept = _split(memory)
        seen = self._for_formulas(setting)
        each = jax.vmap(jax.vmap(lambda q, own, left: self.state_value(q, own, left, seen), (0, 0, None)))
        return each(entries.q.max(axis=-1), kept, value_caps(setting))

    def _for_formulas(self, setting: Setting) -> Setting:
        """Return the setting that the formulas see. If they know no discount, their horizon must bound the values."""
        horizon = setting.horizon if self.knows_discount else max(setting.horizon, setting.ceiling)
        return dataclasses.replace(for_one_pair(setting), horizon=horizon)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Played(Visit):
    step: Array
    successor: Array
    key: Any
    copies: int
    numbers: Iterator[int]

    def reached(self, by_successor: Array) -> Array:
        return jnp.broadcast_to(by_successor, self.successor_values.shape)[self.successor]

    def highest(self, by_copy: Array) -> Array:
        return jnp.max(by_copy)

    def beta(self, a: Array | float, b: Array | float) -> Array:
        row = self.step * self.copies + jnp.arange(self.copies) if self.copies else self.step
        key, first = jax.random.key_data(self.key), 2 * next(self.numbers)
        shapes = (jnp.asarray(shape, self.reward.dtype) for shape in (a, b))
        return draws.beta(*(draws.gammas(key, row, jnp.asarray(first + i), shape) for i, shape in enumerate(shapes)))


def for_one_pair(setting: Setting) -> Setting:
    """Return `setting` without its tables and its PRNG key, as the formulas for one pair see it."""
    return dataclasses.replace(setting, mask=np.True_, key=None, terminal_value=None)


def initial_entries(agent: VisitAgent, steps_left: Array, setting: Setting) -> tuple[Any, Any]:
    """Return a pair's first entries, with axes for successors or copies, and what its state keeps at first."""
    entries, kept = jax.tree.map(
        _number, (agent.first_entries(steps_left, setting), agent.first_kept(steps_left, setting))
    )
    sizes = dict.fromkeys(agent.by_successor, setting.states) | dict.fromkeys(agent.by_copy, agent.copies)
    if not isinstance(entries, tuple) or not {"q", *sizes} <= set(getattr(entries, "_fields", ())):
        fields = ", ".join(dict.fromkeys(["q", *sizes]))
        raise InputError(f"{agent.name}'s first_entries must give a NamedTuple with the fields {fields}")
    if any(leaf.ndim for leaf in jax.tree.leaves((entries, kept))) or "q" in sizes or not all(sizes.values()):
        raise InputError(
            f"{agent.name}'s first entries must be single numbers; for several, name a field other than q in "
            "by_successor, or in by_copy and set copies"
        )
    spread = {name: jax.tree.map(lambda x, n=n: jnp.full(n, x), getattr(entries, name)) for name, n in sizes.items()}
    return entries._replace(q=entries.q.astype(steps_left.dtype), **spread), kept  # type: ignore[attr-defined]


def updated_entries(agent: VisitAgent, entries: Any, visit: Visit, setting: Setting) -> Any:
    """Call the agent's `at_visit`, and check its result."""
    return _in_form(agent.at_visit(entries, visit, setting), entries, f"{agent.name}'s at_visit")


def updated_kept(agent: VisitAgent, kept: Any, best: Array, setting: Setting) -> Any:
    """Call the agent's `kept_after_visit`, and check its result."""
    return _in_form(agent.kept_after_visit(kept, best, setting), kept, f"{agent.name}'s kept_after_visit")


def _in_form(new: Any, old: Any, source: str) -> Any:
    """Check that `new` has the structure, types and shapes of `old`. A float stored as an integer would lose digits."""
    if jax.tree.structure(new) != jax.tree.structure(old):
        raise InputError(f"{source} gave {jax.tree.structure(new)}; it must keep the form {jax.tree.structure(old)}")

    def fitted(path: Any, after: Any, before: Array) -> Array:
        after = jnp.asarray(after)
        if jnp.result_type(after, before) != before.dtype or after.shape not in ((), before.shape):
            raise InputError(
                f"{source} turned {jax.tree_util.keystr(path) or 'it'} from {before.dtype}{before.shape} into "
                f"{after.dtype}{after.shape}; it must keep its form, so start a float at 0.0 and a count at 0"
            )
        return jnp.broadcast_to(after.astype(before.dtype), before.shape)

    return jax.tree_util.tree_map_with_path(fitted, new, old)


def _number(given: Any) -> Array:
    """Convert a number to an array with a definite type, which a Python number lacks."""
    return jnp.asarray(given, jnp.asarray(given).dtype)


def _joined(entries: Any, kept: Any) -> Any:
    return entries if kept is None else _Memory(entries, kept)


def _split(memory: Any) -> _Memory:
    return memory if isinstance(memory, _Memory) else _Memory(memory, None)

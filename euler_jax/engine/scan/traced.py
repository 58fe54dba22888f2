"""Tabulating a dense model in JAX, so that its arrays may be traced. `engine.tables` does the same on the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jaxtyping import Array, Bool, Float, UInt32

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.engine import noise, rules
from euler_jax.engine.shapes import Shape
from euler_jax.engine.tables import Tables
from euler_jax.mdp.settings import RewardRange

_TOLERANCE = 1e-4  # of float32 probabilities that should sum to 1, and of rescaled rewards at 0 or 1


class DenseModel(NamedTuple):
    """A model's arrays in float32, with its rewards rescaled to [0, 1]."""

    transitions: Float[Array, "states actions states"]
    rewards: Float[Array, "states actions states"]
    start: Float[Array, " states"]
    discount: Float[Array, ""]
    is_valid: Bool[Array, ""]


def checked(transitions: Any, rewards: Any, start: Any, discount: Any, bounds: RewardRange) -> DenseModel:
    """Refuse wrong shapes, and wrong values in an array that is not traced. A traced one only sets `is_valid`."""
    given = {"transitions": transitions, "rewards": rewards, "start": start, "discount": discount}
    transitions, rewards, start, discount = (_as_array(name, array) for name, array in given.items())
    shape = transitions.shape
    if len(shape) != 3 or shape[0] != shape[2] or not transitions.size:
        raise InputError(f"transitions has shape {shape}; it must be [S, A, S], so use jax.vmap for several models")
    allowed = {"rewards": (shape[:2], shape), "start": ((), shape[:1]), "discount": ((),)}
    for (name, shapes), array in zip(allowed.items(), (rewards, start, discount), strict=True):
        if array.shape not in shapes:
            raise InputError(f"{name} has shape {array.shape}; it must be {' or '.join(map(str, shapes))}")

    rescaled = (rewards - bounds.low) / bounds.span
    conditions = [
        ("transitions", transitions, transitions >= 0, "a probability must be a number from 0 to 1"),
        ("the sum of transitions", transitions.sum(-1), abs(transitions.sum(-1) - 1) <= _TOLERANCE, "it must be 1"),
        ("rewards", rewards, abs(rescaled - 0.5) <= 0.5 + _TOLERANCE, bounds.cure),
        ("discount", discount, abs(discount - 0.5) <= 0.5, "it must be from 0 to 1"),
    ]
    if start.ndim:
        conditions.append(("start", start, start >= 0, "a probability must be a number from 0 to 1"))
        conditions.append(("the sum of start", start.sum(), abs(start.sum() - 1) <= _TOLERANCE, "it must be 1"))
    else:
        is_start = start == np.arange(shape[0], dtype=np.float32)
        conditions.append(("start", start, is_start.any(), f"it must be a state from 0 to {shape[0] - 1}"))
        start = is_start
    for name, array, holds, cure in conditions:
        if not isinstance(holds, Tracer):
            checks.entries(name, np.asarray(array), np.asarray(holds), cure)

    transitions, rescaled, start, discount = (
        jnp.asarray(array, jnp.float32) for array in (transitions, rescaled, start, discount)
    )
    return DenseModel(
        transitions=transitions / transitions.sum(axis=-1, keepdims=True),
        rewards=jnp.broadcast_to(jnp.clip(rescaled, 0, 1).reshape(*shape[:2], -1), shape),
        start=start / start.sum(),
        discount=discount,
        is_valid=jnp.stack([holds.all() for _, _, holds, _ in conditions]).all(),
    )


def tabulate(model: DenseModel, terminal_value: Array, weight: Float[Array, " horizon+1"], shape: Shape) -> Tables:
    """Solve the model by value iteration, and build its tables with every state in every outcome list."""

    def back_up(following: Array, _: None) -> tuple[Array, Array]:
        action_values = (model.transitions * (model.rewards + model.discount * following)).sum(axis=-1)
        return action_values.max(axis=-1), action_values

    action_values = lax.scan(back_up, terminal_value, length=shape.horizon)[1][::-1]
    optimal = action_values.max(axis=-1)
    fields: dict[str, Any] = {
        "successor": lax.broadcasted_iota(jnp.int32, model.transitions.shape, 2),
        "probability": model.transitions,
        "threshold": _thresholds(model.transitions),
        "reward": model.rewards,
        "gaps": weight[:-1, None, None] * (optimal[..., None] - action_values),
        "optimal": optimal,
        "start": model.start,
        "start_threshold": _thresholds(model.start),
        "reachable": jnp.ones(optimal.shape, jnp.int32),
    }
    if shape.reward_noise == "bernoulli":
        fields["parameter"] = rules.threshold(model.rewards, jnp.float32(1))
    if shape.discounted:
        fields["discount"] = model.discount
        fields["terminal_value"] = terminal_value
        fields["weight"] = weight[:-1]
        fields["value_range"] = (weight[:-1].cumsum() + weight[1:] * terminal_value.max())[::-1]
    return Tables._make(map(fields.get, Tables._fields))


def instance_key(model: DenseModel) -> UInt32[Array, "2"]:
    """Hash the model, so that different models have independent random numbers.

    The numbers are rounded first, so that how XLA compiles their arithmetic seldom matters.
    """
    numbers = jnp.concatenate([model.transitions.ravel(), model.rewards.ravel(), model.start])
    positions = jnp.arange(len(numbers), dtype=jnp.uint32)
    words = noise.threefry(np.zeros(2, np.uint32), positions, jnp.rint(numbers * 2**10).astype(jnp.uint32))
    return jnp.stack([word.sum(dtype=jnp.uint32) for word in words])


def _as_array(name: str, given: Any) -> Any:
    is_traced = any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(given))
    return jnp.asarray(given, jnp.float32) if is_traced else checks.floats(name, given)


def _thresholds(probability: Array) -> UInt32[Array, "..."]:
    """Return what a draw falls below to pick each entry or an earlier one. No draw picks an entry of probability 0."""
    axis = probability.ndim - 1
    cumulative = lax.cummax(jnp.where(probability > 0, probability.cumsum(axis), 0), axis)
    return rules.threshold(cumulative, cumulative[..., -1:])

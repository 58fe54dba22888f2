"""The ways in which an agent's plan can be unsound, and the errors that name them."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from euler_jax import checks
from euler_jax.agents import Agent, CountAgent
from euler_jax.agents.base import TIE_BREAKS, Leaf
from euler_jax.agents.component import Component
from euler_jax.checks import InputError


class Cause(IntEnum):
    """Why a plan cannot be scored. 0 stands for a sound one."""

    NAN = 1
    ACTION = 2
    PROBABILITIES = 3
    UNAVAILABLE = 4
    OVERFLOW = 5


_MESSAGES = {
    Cause.NAN: (
        "an upper or lower bound was NaN, or another value of its backup was; look for 0 / 0, 0 * infinity, or the "
        "root or logarithm of a negative number"
    ),
    Cause.ACTION: "its policy has an action that does not exist; give actions from 0 to {last_action}",
    Cause.PROBABILITIES: "its policy is no distribution; give probabilities that sum to 1, with none negative or NaN",
    Cause.UNAVAILABLE: "its policy plays an action that a state lacks; choose only where setting.available is true",
    Cause.OVERFLOW: (
        "a signed integer overflowed (int32 ends at 2,147,483,647); compute in floats, as "
        "(1.0 * setting.episode) ** 2, or in an unsigned type if it is meant to wrap"
    ),
}


class Failure(NamedTuple, Generic[Leaf]):
    """Each run's first unsound plan. It ends the job as soon as the host sees it."""

    cause: Int[Leaf, " lanes"]
    episode: Int[Leaf, " lanes"]

    def add(self, cause: Array, episode: Array) -> "Failure":
        """Record this episode's cause, unless the run has failed before."""
        sound = self.cause == 0
        return Failure(jnp.where(sound, cause, self.cause), jnp.where(sound, episode, self.episode))


def refusal(label: str, when: str, cause: int, actions: int) -> InputError:
    """Return the error for an agent whose plan was unsound."""
    return InputError(f"{label} failed {when}: {_MESSAGES[Cause(cause)].format(last_action=actions - 1)}")


def check_settings(agent: Agent, floats: Any) -> None:
    """Refuse an agent whose options are invalid, before any formula is traced."""
    _check_numbers(agent, np.finfo(floats))
    if isinstance(agent, CountAgent):
        checks.choice("tie_break", agent.tie_break, TIE_BREAKS)
        if agent.exploration is not None:
            checks.real(f"{agent.name}'s exploration", agent.exploration, least=0, most=1)


def _check_numbers(component: Component, kind: np.finfo) -> None:
    """Refuse an option that the float type cannot hold. XLA treats a subnormal number as 0."""
    for name, value in component.options.items():
        checks.readable(f"{component.name}'s {name}", value)
        if isinstance(value, Component):
            _check_numbers(value, kind)
        elif isinstance(value, float) and 0 < abs(value) < np.inf and not kind.tiny <= np.abs(value) <= kind.max:
            raise InputError(
                f"{component.name}'s {name} is {value:g}, and {kind.dtype} holds sizes from {kind.tiny:.2g} to "
                f"{kind.max:.2g}; choose a value among those, or make its logarithm the option"
            )


@contextmanager
def tracing(agent: Agent) -> Iterator[None]:
    """Explain errors from Python code that cannot run on traced arrays. The traceback still shows the line."""
    try:
        yield
    except OverflowError as error:
        raise InputError(
            f"{agent.name} has a Python number that overflows a type such as int32; write it as a float, as 1e10"
        ) from error
    except jax.errors.TracerArrayConversionError as error:
        raise InputError(f"{agent.name} calls NumPy on a traced array; use jax.numpy (jnp) instead") from error
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError, ValueError) as error:
        if isinstance(error, ValueError) and not str(error).startswith("The truth value of an array"):
            raise
        raise InputError(
            f"{agent.name} needs the value of a traced array, as `if`, `max`, `math` and `range` do; "
            "use jnp.where and jnp's other elementwise functions"
        ) from error

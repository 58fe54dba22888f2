"""Agents by name, and as plain data."""

from typing import Any

from euler_jax import checks
from euler_jax.agents.component import Component
from euler_jax.agents.epsilon_greedy import EpsilonGreedy
from euler_jax.agents.euler import Euler
from euler_jax.agents.greedy import EulerGP, GreedyUCBVI
from euler_jax.agents.mvp import MVP
from euler_jax.agents.orlc import ORLC
from euler_jax.agents.policy_gradient import PolicyGradient
from euler_jax.agents.protocols import Agent
from euler_jax.agents.psrl import PSRL
from euler_jax.agents.q_learning import QLearning
from euler_jax.agents.rlsvi import RLSVI
from euler_jax.agents.strong_euler import StrongEuler
from euler_jax.agents.ubev import UBEV, UBEVS
from euler_jax.agents.ucbmq import UCBMQ
from euler_jax.agents.ucbvi import UCBVI, MonotoneUCBVI
from euler_jax.agents.ucrl2 import UCRL2

_KINDS = (
    *(Euler, UCBVI, MonotoneUCBVI, GreedyUCBVI, UCRL2, UBEV, UBEVS, ORLC, StrongEuler, EulerGP, MVP),
    *(QLearning, UCBMQ),
    *(PSRL, RLSVI, EpsilonGreedy, PolicyGradient),
)
AGENTS: dict[str, type[Agent]] = {kind.name: kind for kind in _KINDS}
_PLAIN = str | int | float | None


def names() -> list[str]:
    """The names that `make` knows."""
    return list(AGENTS)


def make(name: str, /, **options: Any) -> Agent:
    """Build an agent from its name and options."""
    return AGENTS[checks.choice("agent", name, AGENTS)](**options)


def recipe(component: Component) -> dict[str, Any]:
    """The name and every option, fit for JSON. For our own agents, `make(name, **options)` builds it again."""

    def plain(value: Any) -> Any:
        if isinstance(value, Component):
            return recipe(value) if value.options else value.name
        return value if isinstance(value, _PLAIN) else repr(value)

    return {"name": component.name, "options": {key: plain(value) for key, value in component.options.items()}}


def is_built_in(component: Component) -> bool:
    """Whether a component and all its plug-ins are this package's own, so that its recipe is enough to rebuild it."""
    return type(component).__module__.startswith("euler_jax.") and all(
        is_built_in(value) if isinstance(value, Component) else isinstance(value, _PLAIN)
        for value in component.options.values()
    )

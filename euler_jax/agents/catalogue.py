"""Agents by name, and as plain data."""

from collections.abc import Collection
from typing import Any

from euler_jax import checks
from euler_jax.agents import identity
from euler_jax.agents.bpi_ucbvi import BPIUCBVI
from euler_jax.agents.bpi_ucrl import BPIUCRL
from euler_jax.agents.component import Component
from euler_jax.agents.epsilon_greedy import EpsilonGreedy
from euler_jax.agents.eqo import EQO
from euler_jax.agents.euler import Euler
from euler_jax.agents.greedy import EulerGP, GreedyUCBVI
from euler_jax.agents.intervals import INTERVALS, REWARD_BONUSES
from euler_jax.agents.kl_ucrl import KLUCRL
from euler_jax.agents.mvp import MVP
from euler_jax.agents.opsrl import OPSRL
from euler_jax.agents.orlc import ORLC
from euler_jax.agents.policy_gradient import PolicyGradient
from euler_jax.agents.protocols import Agent, CountAgent
from euler_jax.agents.psrl import PSRL
from euler_jax.agents.q_learning import QLearning
from euler_jax.agents.rand_ql import RandQL
from euler_jax.agents.rf_express import RFExpress
from euler_jax.agents.rlsvi import RLSVI
from euler_jax.agents.strong_euler import StrongEuler
from euler_jax.agents.ubev import UBEV, UBEVS
from euler_jax.agents.ucb_advantage import UCBAdvantage
from euler_jax.agents.ucbmq import UCBMQ
from euler_jax.agents.ucbvi import UCBVI, MonotoneUCBVI
from euler_jax.agents.ucrl2 import UCRL2

_KINDS = (
    *(Euler, UCBVI, MonotoneUCBVI, GreedyUCBVI, UCRL2, KLUCRL, UBEV, UBEVS, ORLC, StrongEuler, EulerGP, MVP, EQO),
    *(QLearning, UCBMQ, UCBAdvantage, RandQL),
    *(PSRL, OPSRL, RLSVI, EpsilonGreedy, PolicyGradient),
    *(BPIUCBVI, BPIUCRL, RFExpress),
)
AGENTS: dict[str, type[Agent]] = {kind.name: kind for kind in _KINDS}
OUR_NAMES = {*AGENTS, *INTERVALS, *REWARD_BONUSES}


def names() -> list[str]:
    """The names that `make` knows."""
    return list(AGENTS)


def make(name: str, /, **options: Any) -> Agent:
    """Build an agent from its name and options."""
    return AGENTS[checks.choice("agent", name, AGENTS)](**options)


def recipe(component: Component, *, marked: bool = True) -> dict[str, Any]:
    """The name and every option, fit for JSON. For our own agents, `make(name, **options)` builds it again.

    Whatever else a user's object holds is under `attributes`. If `marked`, a user's class with the name of one of
    ours has `own`.
    """

    def plain(value: Any) -> Any:
        if not isinstance(value, Component):
            return identity.described(value)
        inner = recipe(value, marked=marked)
        return value.name if inner == {"name": value.name, "options": {}} else inner

    described = {"name": component.name, "options": {key: plain(value) for key, value in component.options.items()}}
    if attributes := component._attributes():
        described["attributes"] = {key: plain(value) for key, value in attributes.items()}
    return described | ({"own": True} if marked and component.name in OUR_NAMES and not is_ours(component) else {})


def full_caveat(agent: Agent, reward_noises: Collection[str]) -> str:
    """What a result says beside an agent that ran on models with these kinds of noise. It may be empty."""
    caveats = [agent.caveat()]
    sees_noise = "gaussian" in reward_noises and not (isinstance(agent, CountAgent) and agent.known_rewards)
    if sees_noise and agent.assumes_bounded_rewards:
        caveats.append("assumes bounded rewards")
    return "; ".join(filter(None, caveats))


def is_ours(component: Component) -> bool:
    """Whether its class is this package's own."""
    return type(component).__module__.startswith("euler_jax.")


def is_built_in(component: Component) -> bool:
    """Whether a component and all its plug-ins are this package's own, so that its recipe is enough to rebuild it."""
    static = (value for name, value in component.options.items() if name not in component._numbers())
    return (
        is_ours(component)
        and not component._attributes()
        and all(
            is_built_in(value) if isinstance(value, Component) else isinstance(value, identity.PLAIN)
            for value in static
        )
    )

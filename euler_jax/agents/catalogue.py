"""Building agents by name, and describing them as plain data."""

from collections.abc import Collection
from typing import Any

from euler_jax import checks
from euler_jax.agents import identity
from euler_jax.agents.base import Agent, CountAgent
from euler_jax.agents.baselines import EpsilonGreedy, PolicyGradient
from euler_jax.agents.best_policy import BPIUCBVI, BPIUCRL
from euler_jax.agents.component import Component
from euler_jax.agents.euler import Euler, EulerGP, StrongEuler
from euler_jax.agents.intervals import INTERVALS, REWARD_BONUSES
from euler_jax.agents.kl_ucrl import KLUCRL
from euler_jax.agents.posterior import OPSRL, PSRL, RLSVI
from euler_jax.agents.q_learning import UCBMQ, QLearning, RandQL, UCBAdvantage
from euler_jax.agents.rf_express import RFExpress
from euler_jax.agents.ubev import ORLC, UBEV, UBEVS
from euler_jax.agents.ucbvi import EQO, MVP, UCBVI, GreedyUCBVI, MonotoneUCBVI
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
    """List the built-in agents.

    Returns:
        The names that `make` accepts.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.names()[:2]
        ['euler', 'ucbvi']
    """
    return list(AGENTS)


def make(name: str, /, **options: Any) -> Agent:
    """Build a built-in agent from its name.

    Args:
        name: One of `names()`.
        **options: The options of its class.

    Returns:
        The agent.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.make("ucbvi", bonus="bernstein") == ej.agents.UCBVI(bonus="bernstein")
        True
    """
    return AGENTS[checks.choice("agent", name, AGENTS)](**options)


def recipe(component: Component, *, marked: bool = True) -> dict[str, Any]:
    """Return a component's name and options as JSON data. `make(name, **options)` rebuilds a built-in agent.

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
    """Return the caveat of an agent that runs on models with these kinds of reward noise. It may be empty."""
    caveats = [agent.caveat()]
    sees_noise = "gaussian" in reward_noises and not (isinstance(agent, CountAgent) and agent.known_rewards)
    if sees_noise and agent.assumes_bounded_rewards:
        caveats.append("assumes bounded rewards")
    return "; ".join(filter(None, caveats))


def is_ours(component: Component) -> bool:
    """Tell whether the component's class belongs to this package."""
    return type(component).__module__.startswith("euler_jax.")


def is_built_in(component: Component) -> bool:
    """Tell whether a component and all its plug-ins belong to this package, so that its recipe can rebuild it."""
    static = (value for name, value in component.options.items() if name not in component._numbers())
    return (
        is_ours(component)
        and not component._attributes()
        and all(
            is_built_in(value) if isinstance(value, Component) else isinstance(value, identity.PLAIN)
            for value in static
        )
    )

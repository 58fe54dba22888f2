"""Agents by name, and as plain data."""

from typing import Any

from euler_jax import checks
from euler_jax.agents.component import Component
from euler_jax.agents.euler import Euler
from euler_jax.agents.protocols import Agent

AGENTS: dict[str, type[Agent]] = {kind.name: kind for kind in (Euler,)}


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
        return value if isinstance(value, str | int | float | None) else repr(value)

    return {"name": component.name, "options": {key: plain(value) for key, value in component.options.items()}}


def is_built_in(component: Component) -> bool:
    """Whether a component and all its plug-ins are this package's own, so that its recipe is enough to rebuild it."""
    parts = (value for value in component.options.values() if isinstance(value, Component))
    return type(component).__module__.startswith("euler_jax.") and all(map(is_built_in, parts))

"""Which backend runs an agent. The choice never depends on the number of runs, or a seed's curve would."""

from typing import Any

from euler_jax.agents import Agent, CountAgent
from euler_jax.checks import InputError
from euler_jax.engine import leaping, stepping
from euler_jax.engine.tables import Shape

BACKENDS = ("auto", "jax", "fused")


def choose(wanted: str, agent: Agent, shape: Shape, platform: str, *, leaps: bool) -> tuple[str, Any]:
    """The backend's name and its engine: `stepping`, `leaping`, or a fused one with the same interface."""
    definition = leaping if leaps else stepping
    if wanted == "jax":
        return "jax", definition
    if platform != "cpu":
        reason = f"it is for CPUs, and JAX's default device is a {platform.upper()} (set JAX_PLATFORMS=cpu)"
    elif not isinstance(agent, CountAgent):
        reason = "it is for count-based agents, and this is a general one"
    else:
        from euler_jax.compiler.graph import UnsupportedError
        from euler_jax.engine.fused.engine import FusedEngine  # loading LLVM takes time that other backends can save

        try:
            return "fused", FusedEngine(agent, shape, definition)
        except UnsupportedError as error:
            reason = f"it takes elementwise formulas only, and these use {error}"
    if wanted == "fused":
        raise InputError(f'the fused backend cannot run {agent.label}: {reason}; use backend "auto" or "jax"')
    return "jax", definition

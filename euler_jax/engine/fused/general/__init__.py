"""Choosing the kernel's planner for an agent, and the planners of those general agents that a kernel can run.

base            what they share: known ends, the episode's path, and a memory's first values
visits          agents that learn at each visit
posterior       agents that draw their models
"""

from typing import cast

from euler_jax.agents import OPSRL, PSRL, Agent, CountAgent, VisitAgent
from euler_jax.compiler.graph import UnsupportedError
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.general import posterior, visits
from euler_jax.engine.fused.general.base import General
from euler_jax.engine.fused.stored import StoringPlanner
from euler_jax.engine.interface import Program
from euler_jax.engine.state import stores_anything

_PLANNERS: dict[type[Agent], type[General]] = {
    VisitAgent: visits.Visits,
    PSRL: posterior.Posterior,
    OPSRL: posterior.OptimisticPosterior,
}


def formulas_for(program: Program) -> Formulas:
    """Trace the agent of a program. Raise `UnsupportedError` if no kernel can run it."""
    agent, shape, mode, _, flags = program
    planner = None if isinstance(agent, CountAgent) else _planner_for(agent, reports=flags.reports)
    try:
        if planner is None:
            formulas = Formulas.of(cast(CountAgent, agent), shape, mode, reports=flags.reports)
            formulas = formulas._replace(planner=StoringPlanner if stores_anything(agent) else None)
        else:
            formulas = planner.formulas(agent, shape)
        is_certified = flags.epsilons or flags.certificate or flags.stops
        return formulas.with_certificate(agent, mode) if is_certified else formulas
    except UnsupportedError as error:
        raise UnsupportedError(f"it takes elementwise formulas only, and these use {error}") from error


def _planner_for(agent: Agent, *, reports: bool) -> type[General]:
    """Find a general agent's planner. It replaces `start`, `plan` and `update`, so those must not be overridden."""
    kind = next((kind for kind in _PLANNERS if isinstance(agent, kind)), None)
    if kind is None:
        raise UnsupportedError(
            "it is for count-based agents and those that learn at each visit (CountAgent, VisitAgent)"
        )
    for method in ("start", "plan", "update", *["report"] * reports):
        if getattr(getattr(agent, method), "__func__", None) is not getattr(kind, method):
            raise UnsupportedError(f"it has its own {method}, which only JAX can run")
    return _PLANNERS[kind]

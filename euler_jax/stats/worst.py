"""The worst case over a family of instances, chosen on some seeds and measured on others."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import TypeVar

import xarray as xr

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.stats.bands import measured

Member = TypeVar("Member")
Measure = Callable[[list[Member], range], xr.DataArray]


@dataclasses.dataclass(frozen=True, eq=False)
class WorstCase:
    """What `worst_case` found.

    Attributes:
        position: The worst member's place in the family.
        inside: Whether that is neither end. If it is an end, a longer family may hold a worse member.
        scores: Each member's mean on the trial seeds. The largest of these is biased high.
        values: The worst member's values on the other seeds, which are what to report.
    """

    position: int
    inside: bool
    scores: xr.DataArray
    values: xr.DataArray


def worst_case(
    measure: Measure[Member],
    family: Iterable[Member],
    *,
    seeds: int = 32,
    trial_seeds: int = 8,
    trial: Measure[Member] | None = None,
) -> WorstCase:
    """Find the member of a family with the largest mean, and measure it again on fresh seeds.

    Args:
        measure: A function of some members and some seeds that gives one agent's values over (instance, seed), such
            as `lambda mdps, seeds: simulate(agent, mdps, episodes, seeds)["regret"]`. The last checkpoint counts.
        family: MDPs, or whatever `measure` builds them from, in the order of their dial.
        seeds: The values reported are those of seeds 0 to `seeds` - 1.
        trial_seeds: How many of the seeds after those choose the member.
        trial: A cheaper function to choose with, such as `measure` at a larger tolerance.
    """
    members = list(family) if isinstance(family, Iterable) else []
    if not members:
        raise InputError(f"family is {family!r:.60}; list its members, such as an MDP for each gap")
    seeds = checks.whole("seeds", seeds)
    held_apart = range(seeds, seeds + checks.whole("trial_seeds", trial_seeds))
    scores = _final(trial or measure, members, held_apart).mean("seed")
    position = int(scores.values.argmax())
    values = _final(measure, [members[position]], range(seeds)).isel(instance=0)
    return WorstCase(position, 0 < position < len(members) - 1, scores, values)


def _final(measure: Measure[Member], members: list[Member], seeds: range) -> xr.DataArray:
    values = measure(members, seeds)
    if not isinstance(values, xr.DataArray):
        raise InputError(f"measure gave a {type(values).__name__}; return one variable, such as result['regret']")
    values = measured(values).isel(episode=-1, missing_dims="ignore")
    if values.sizes.get("agent") == 1:
        values = values.isel(agent=0)
    if dict(values.sizes) != (wanted := {"instance": len(members), "seed": len(seeds)}):
        raise InputError(
            f"measure gave the sizes {dict(values.sizes)}, not {wanted}; run one agent on what it is given"
        )
    if values.isnull().any():
        raise InputError(
            "measure gave NaN or missing runs, which cannot be ranked; return a variable that this agent keeps"
        )
    return values

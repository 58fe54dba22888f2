"""The arrays that a result can hold, with their dimensions and meanings.

No number stands for "none". Counts are float64, so that a padded entry, a missing run or a quantity that an agent lacks
is NaN, and an event that never happened has an infinite time. The exception is `policy`, whose actions must index
arrays: it is padded with -1, and its attributes say so.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from euler_jax.checks import InputError

RUN = ("agent", "instance", "seed")
CURVE = (*RUN, "episode")
REPORT = "report_"  # the prefix of each array that an agent reports
BY_STEP = "_by_step"  # the suffix of a count that has a step dimension

_STATES = (*CURVE, "step", "state")
_PAIRS = (*CURVE, "state", "action")
_STEP_PAIRS = (*_STATES, "action")


class Variable(NamedTuple):
    """The declaration of one array of a result.

    Attributes:
        dims: The names of its dimensions.
        meaning: Its `long_name` attribute.
        dtype: Its type.
        blank: The value of padding and of missing runs.
        sizes: The sizes of its last dimensions, where the instances do not set them.
    """

    dims: tuple[str, ...]
    meaning: str
    dtype: type = np.float64
    blank: float = math.nan
    sizes: tuple[int, ...] = ()

    @property
    def attributes(self) -> dict[str, str | int]:
        """The array's attributes. `valid_min` is how netCDF's conventions mark the padding of an integer array."""
        if math.isnan(self.blank):
            return {"long_name": self.meaning}
        return {"long_name": f"{self.meaning}; {self.blank} marks padding or a missing run", "valid_min": 0}


ALWAYS = {
    "regret": Variable(CURVE, "cumulative regret"),
    "upper": Variable(CURVE, "upper bound on the optimal start value"),
    "lower": Variable(CURVE, "lower bound on the optimal start value"),
    "violations": Variable(CURVE, "episodes so far that broke lower <= V* <= upper"),
    "first_violation": Variable(RUN, "first episode that broke the bounds, or 0"),
    "worst_violation": Variable(RUN, "largest amount by which a bound was broken"),
}
OF_PLAN = {
    "upper_values": Variable(_STATES, "upper bound on V*"),
    "lower_values": Variable(_STATES, "lower bound on V*"),
    "policy": Variable(_STATES, "action played, or the likeliest one", np.int32, -1),
    "action_probabilities": Variable(_STEP_PAIRS, "policy played", np.float32),
}
OF_COUNTS = {
    "visits": Variable(_PAIRS, "visits so far"),
    "transitions": Variable((*_PAIRS, "next_state"), "transitions so far"),
    "mean_reward": Variable(_PAIRS, "mean of the rewards so far"),
    "reward_variance": Variable(_PAIRS, "variance of the rewards so far, with divisor n"),
}
_ON_REQUEST = {
    **OF_PLAN,
    **OF_COUNTS,
    "reward": Variable(CURVE, "reward collected so far"),
    "episode_regret": Variable(CURVE, "regret of this episode alone"),
    "switches": Variable(CURVE, "episodes so far whose policy differed from the one before"),
    "regret_by_pair": Variable(_STEP_PAIRS, "gaps V* - Q* met so far"),
    "simple_regret": Variable(CURVE, "V* less the value of the recommended policy"),
    "certificate": Variable(CURVE, "the agent's own bound on its error"),
}
RECORDS = (*_ON_REQUEST, "reports")


def all_records(*, leaps: bool, reports: bool) -> list[str]:
    """List what `record="all"` means for a job: every record that applies to it.

    Args:
        leaps: Whether the job leaps, in which case policy switches cannot be counted.
        reports: Whether any of its agents has reports.
    """
    applies = {"switches": not leaps, "reports": reports}
    return [name for name in RECORDS if applies.get(name, True)]


def variables_of(
    record: Collection[str], *, leaps: bool, epsilons: int, stops: bool = False, by_step: bool = False
) -> dict[str, Variable]:
    """Declare the arrays of a job's result, apart from the agents' reports.

    Args:
        record: The names of the requested records.
        leaps: Whether the job leaps.
        epsilons: The number of accuracies.
        stops: Whether the job has a stopping rule.
        by_step: Whether any run keeps its counts by step. Each requested count then has a twin, such as
            `visits_by_step`, which is NaN for the runs that pool their counts.
    """
    variables = dict(ALWAYS)
    if leaps:
        variables["plans"] = Variable(CURVE, "plans made so far")
    if epsilons:
        mistakes = "episodes so far with regret above epsilon"
        certified = "first episode with a certificate of at most epsilon; infinite for never"
        variables["mistakes"] = Variable((*CURVE, "epsilon"), mistakes, sizes=(epsilons,))
        variables["certified_at"] = Variable((*RUN, "epsilon"), certified, sizes=(epsilons,))
    if stops:
        variables["stopped_at"] = Variable(RUN, "episodes played before the stopping rule was met; infinite for never")
    variables |= {name: _ON_REQUEST[name] for name in record if name != "reports"}
    for name, count in OF_COUNTS.items():
        if by_step and name in record:
            variables[name + BY_STEP] = count._replace(dims=(*CURVE, "step", *count.dims[len(CURVE) :]))
    return variables


def with_report(variables: dict[str, Variable], name: str, sizes: tuple[int, ...] | None) -> dict[str, Variable]:
    """Add room for an agent's report: an array of the given sizes, or with None a number for each step and pair."""
    dims = _STEP_PAIRS if sizes is None else (*CURVE, *(f"{name}_dim_{axis}" for axis in range(len(sizes))))
    known = variables.get(name, Variable(dims, "the agent's own report", sizes=sizes or ()))
    if known.dims != dims:
        raise InputError(f"two agents give {name} with different dimensions; rename one, or run them apart")
    return variables | {name: known._replace(sizes=tuple(map(max, known.sizes, sizes or ())))}

"""The arrays that a result can hold."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from euler_jax.checks import InputError

RUN = ("agent", "instance", "seed")
CURVE = (*RUN, "episode")
ABSENT = -1  # what NaN is to an array of floats


class Variable(NamedTuple):
    """An array of the result. `blank` pads it where instances differ in size.

    `sizes` are those of its last dimensions, where the instances do not set them.
    """

    dims: tuple[str, ...]
    dtype: type
    blank: float
    meaning: str
    sizes: tuple[int, ...] = ()


ALWAYS = {
    "regret": Variable(CURVE, np.float64, np.nan, "cumulative regret"),
    "upper": Variable(CURVE, np.float64, np.nan, "upper bound on the optimal start value"),
    "lower": Variable(CURVE, np.float64, np.nan, "lower bound on the optimal start value"),
    "violations": Variable(CURVE, np.int64, 0, "episodes so far that broke lower <= V* <= upper anywhere"),
    "first_violation": Variable(RUN, np.int64, 0, "first episode that broke the bounds, or 0"),
    "worst_violation": Variable(RUN, np.float64, np.nan, "largest amount by which a bound was broken"),
}
_OF_LEAPS = {"plans": Variable(CURVE, np.int64, 0, "plans made so far")}
OF_PLAN = {
    "upper_values": Variable((*CURVE, "step", "state"), np.float64, np.nan, "upper bound on V*"),
    "lower_values": Variable((*CURVE, "step", "state"), np.float64, np.nan, "lower bound on V*"),
    "policy": Variable((*CURVE, "step", "state"), np.int32, -1, "action played, or the likeliest one"),
    "action_probabilities": Variable((*CURVE, "step", "state", "action"), np.float32, np.nan, "policy played"),
}
_PAIRS = (*CURVE, "state", "action")
IN_ALL = {  # `record="all"` means these for good, since a sweep's folder is keyed by the list
    **OF_PLAN,
    "visits": Variable(_PAIRS, np.int64, -1, "visits so far"),
    "transitions": Variable((*_PAIRS, "next_state"), np.int64, -1, "transitions so far"),
    "mean_reward": Variable(_PAIRS, np.float64, np.nan, "mean of the rewards so far"),
    "reward_variance": Variable(_PAIRS, np.float64, np.nan, "variance of the rewards so far, with divisor n"),
    "reward": Variable(CURVE, np.float64, np.nan, "reward collected so far"),
}
_STEPS = (*CURVE, "step", "state", "action")
_ON_REQUEST = {
    **IN_ALL,
    "episode_regret": Variable(CURVE, np.float64, np.nan, "regret of this episode alone"),
    "switches": Variable(CURVE, np.int64, 0, "episodes so far whose policy differed from the one before"),
    "regret_by_pair": Variable(_STEPS, np.float64, np.nan, "gaps V* - Q* met so far"),
}
RECORDS = (*_ON_REQUEST, "reports")
REPORT = "report_"  # begins the name of each of an agent's own


def variables_of(record: Collection[str], *, leaps: bool, epsilons: int) -> dict[str, Variable]:
    """All but the agents' reports."""
    by_epsilon = {
        "mistakes": Variable(
            (*CURVE, "epsilon"), np.int64, 0, "episodes so far with regret above epsilon", (epsilons,)
        ),
        "certified_at": Variable(
            (*RUN, "epsilon"), np.float64, np.nan, "first episode with upper - lower at most epsilon, or 0", (epsilons,)
        ),
    }
    asked = {name: _ON_REQUEST[name] for name in record if name != "reports"}
    return ALWAYS | (_OF_LEAPS if leaps else {}) | (by_epsilon if epsilons else {}) | asked


def with_report(variables: dict[str, Variable], name: str, sizes: tuple[int, ...] | None) -> dict[str, Variable]:
    """With room for one more agent's report: an array of those sizes, or with None a number for each step and pair."""
    dims = _STEPS if sizes is None else (*CURVE, *(f"{name}_dim_{axis}" for axis in range(len(sizes))))
    known = variables.get(name, Variable(dims, np.float64, np.nan, "the agent's own report", sizes or ()))
    if known.dims != dims:
        raise InputError(f"two agents give {name} with different dimensions; rename one, or run them apart")
    return variables | {name: known._replace(sizes=tuple(map(max, known.sizes, sizes or ())))}

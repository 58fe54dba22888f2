"""The arrays that a result can hold."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

RUN = ("agent", "instance", "seed")
CURVE = (*RUN, "episode")
ABSENT = -1  # what NaN is to an array of floats


class Variable(NamedTuple):
    """An array of the result. `blank` pads it where instances differ in size."""

    dims: tuple[str, ...]
    dtype: type
    blank: float
    meaning: str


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
OF_REWARDS = {
    "mean_reward": Variable(_PAIRS, np.float64, np.nan, "mean of the rewards so far"),
    "reward_variance": Variable(_PAIRS, np.float64, np.nan, "variance of the rewards so far, with divisor n"),
}
ON_REQUEST = {
    **OF_PLAN,
    "visits": Variable(_PAIRS, np.int64, -1, "visits so far"),
    "transitions": Variable((*_PAIRS, "next_state"), np.int64, -1, "transitions so far"),
    **OF_REWARDS,
    "reward": Variable(CURVE, np.float64, np.nan, "reward collected so far"),
}


def variables_of(record: Collection[str], *, leaps: bool) -> dict[str, Variable]:
    return ALWAYS | (_OF_LEAPS if leaps else {}) | {name: ON_REQUEST[name] for name in record}

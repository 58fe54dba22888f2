"""RandQL: Tiapkin et al., "Model-free posterior sampling via learning rate randomization", NeurIPS 2023."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.empirical import Sum
from euler_jax.agents.options import MOST_SAMPLES, NO_GUARANTEE
from euler_jax.agents.protocols import Setting
from euler_jax.agents.visits import Visit, VisitAgent


class _Entries(NamedTuple):
    visits: Array
    ensemble: Sum
    q: Array


class RandQL(VisitAgent):
    """Q-learning with no bonus: an ensemble learns at random rates, and its best member is played.

    Q and its J copies start at c = H - t + 1. At the n-th visit, with m = n + kappa n0, each copy draws its own:

        u ~ Beta(m, n0),   w ~ Beta((H + 1) / kappa, m / kappa)
        Q_j = (1 - w) Q_j + w (u (r + V') + (1 - u) c)          Q = min(Q, max Q_j)          V = min(c, max Q)

    The defaults are those of the paper's experiments, for which it has no guarantee. Ties go to the lowest index.

    Args:
        copies: J.
        inflation: kappa.
        prior_visits: n0. By default it is 1 / S.
    """

    name = "rand_ql"

    copies: int = 10
    inflation: float = 1.0
    prior_visits: float | None = None

    by_copy = ("ensemble",)
    has_upper = False
    knows_discount = True

    def __post_init__(self) -> None:
        self._set(copies=checks.whole("copies", self.copies, most=MOST_SAMPLES))
        checks.option("inflation", self.inflation, least=1e-6, most=1e6)
        if self.prior_visits is not None:
            self._set(prior_visits=checks.real("prior_visits", self.prior_visits, least=1e-6, most=1e9))

    def caveat(self) -> str:
        return NO_GUARANTEE

    def first_entries(self, steps_left: Array, setting: Setting) -> _Entries:
        return _Entries(jnp.int32(0), Sum.zeros(()).add(steps_left), steps_left)

    def at_visit(self, entries: _Entries, visit: Visit, setting: Setting) -> _Entries:
        prior = 1 / setting.states if self.prior_visits is None else self.prior_visits
        weight, seen = (entries.visits + 1).astype(float) + self.inflation * prior, visit.reward + visit.next_value
        target = seen + visit.beta(prior, weight) * (visit.steps_left - seen)  # 1 - u keeps its digits when it is small
        rate = visit.beta((setting.horizon + 1) / self.inflation, weight / self.inflation)
        ensemble = entries.ensemble.add(rate * (target - entries.ensemble.value))
        return _Entries(entries.visits + 1, ensemble, jnp.minimum(entries.q, visit.highest(ensemble.value)))

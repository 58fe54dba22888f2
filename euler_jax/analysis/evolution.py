"""CMA-ES (the `cma` package), kept from NumPy's global random state, from files and from the console."""

from typing import Any

import numpy as np
from jaxtyping import Float

MOST_PARAMETERS = 1000  # it learns a full covariance matrix, whose size is the square of this
_FIRST_SPREAD = 2.0
_LARGEST = 100.0  # a vector that no score holds back drifts, until a family's exponential overflows


class Evolution:
    """Proposes vectors, and moves towards those that score highest. Once it has settled, it starts again."""

    def __init__(self, parameters: int, population: int, seed: int) -> None:
        self._parameters, self._population, self._rng = parameters, population, np.random.default_rng(seed)
        self._strategy = self._start()
        self._asked: list[np.ndarray] = []

    def ask(self) -> Float[np.ndarray, "population parameters"]:
        self._asked = self._strategy.ask()
        return np.clip(self._asked, -_LARGEST, _LARGEST)[:, : self._parameters]

    def tell(self, scores: Float[np.ndarray, " population"]) -> None:
        self._strategy.tell(self._asked, (-scores).tolist())
        if self._strategy.stop():
            self._strategy = self._start()

    def _start(self) -> Any:
        import cma  # it takes a second to load

        options = {
            "popsize": self._population,
            "randn": lambda *shape: self._rng.standard_normal(shape),
            "seed": np.nan,
            # Mirrors, and the default rule for the step in many dimensions, draw from the global state.
            "CMA_mirrors": 0,
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
            "signals_filename": "",
            "verb_log": 0,
            "verbose": -9,
        }
        # It does not support one dimension.
        return cma.CMAEvolutionStrategy(np.zeros(max(self._parameters, 2)), _FIRST_SPREAD, options)

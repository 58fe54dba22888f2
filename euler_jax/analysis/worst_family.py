"""The family of models that `worst_mdp` searches, in which each vector of real numbers gives one MDP."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import Form, batch_from_tables, form
from euler_jax.mdp.settings import LONGEST_HORIZON

Vector = Float[np.ndarray, " parameters"]
Vectors = Float[np.ndarray, "models parameters"]
Build = Callable[[Vector], MDP]
_DEFAULT_SIZES = {"states": 3, "actions": 2, "horizon": 8}
_LEAST_CHANCE = 1e-9  # Outcomes of probability 0 are dropped, and a model with fewer must be compiled anew.
MOST_PARAMETERS = 1000  # CMA-ES learns a full covariance matrix, whose size is the square of this


def every_table(vector: Vector, *, states: int, actions: int, horizon: int) -> MDP:
    """Build the default family's model, in which episodes start in state 0.

    For each pair in turn, the vector holds the logits of its S successors and of its Bernoulli reward.
    """
    return _every_table_batch(vector[None], states, actions, horizon)[0]


def _every_table_batch(vectors: Vectors, states: int, actions: int, horizon: int) -> MDPBatch:
    logits = vectors.reshape(-1, states, actions, states + 1)
    moves = _LEAST_CHANCE + (1 - states * _LEAST_CHANCE) * softmax(logits[..., :-1], axis=-1)
    return batch_from_tables(
        np.arange(states), moves, expit(logits[..., -1:]), horizon=horizon, reward_noise="bernoulli"
    )


@dataclasses.dataclass(frozen=True)
class Family:
    """The models that a search ranges over.

    Attributes:
        build: The function from vectors to their models.
        parameters: The length of a vector.
    """

    build: Callable[[Vectors], Sequence[MDP]]
    parameters: int

    @classmethod
    def checked(cls, build: Any, parameters: Any, states: Any, actions: Any, horizon: Any) -> "Family":
        """Validate the arguments of `worst_mdp` that describe the family."""
        given = {"states": states, "actions": actions, "horizon": horizon}
        given = {
            name: checks.whole(name, size, least=2 if name == "actions" else 1, most=LONGEST_HORIZON)
            for name, size in given.items()
            if size is not None
        }
        sizes = _DEFAULT_SIZES | given
        if parameters is None:
            parameters = sizes["states"] * sizes["actions"] * (sizes["states"] + 1)
            if parameters > MOST_PARAMETERS:
                raise InputError(
                    f"{sizes['states']:,} states and {sizes['actions']:,} actions make {parameters:,} parameters, and "
                    f"the search takes at most {MOST_PARAMETERS:,}; use fewer, or a family with fewer parameters"
                )
        elif build is None:
            raise InputError(f"parameters is {parameters!r:.60}, but there is no family; pass one, or leave that out")
        parameters = checks.whole("parameters", parameters, most=MOST_PARAMETERS)
        if build is None:
            return cls(functools.partial(_every_table_batch, **sizes), parameters)
        if not callable(build):
            raise InputError(f"family is {build!r:.60}; it must be a function from a vector of numbers to an MDP")
        first = form(_built(cast(Build, build), np.zeros(parameters)))
        for name, size in given.items():
            if (found := getattr(first, name)) != size:
                raise InputError(f"{name} is {size:,}, but the family's models have {found:,}; leave {name} out")
        return cls(lambda vectors: [_built_alike(cast(Build, build), vector, first) for vector in vectors], parameters)


def _built_alike(build: Build, vector: Vector, expected: Form) -> MDP:
    """Build a model, and refuse it if its form is not that of the model at the zero vector."""
    mdp = _built(build, vector)
    if form(mdp) != expected:
        name, first, now = expected.first_difference(form(mdp))
        raise InputError(
            f"family changes its shape: it gives {name} {first!r} at the zero vector and {now!r} at "
            f"{_shown(vector)}; let the vector set only probabilities and rewards"
        )
    return mdp


def _built(build: Build, vector: Vector) -> MDP:
    try:
        mdp = build(vector.copy())
    except (ValueError, IndexError) as error:
        raise InputError(
            f"family failed at {_shown(vector)}: {error}. It must take any vector of {len(vector):,} real numbers; "
            "set that length with parameters, and bring entries into range, as with scipy.special.expit"
        ) from error
    if not isinstance(mdp, MDP):
        raise InputError(f"family gave {mdp!r:.60} at {_shown(vector)}; it must give an MDP, as MDP.from_arrays does")
    return mdp


def _shown(vector: Vector) -> str:
    entries = ", ".join(f"{entry:.3g}" for entry in vector[:6])
    return f"[{entries}, ...]" if len(vector) > 6 else f"[{entries}]"

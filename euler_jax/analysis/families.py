"""The models that a search ranges over: a function from a vector to an MDP, always of one shape."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from euler_jax import checks
from euler_jax.analysis.evolution import MOST_PARAMETERS
from euler_jax.checks import InputError
from euler_jax.engine.tables import Shape
from euler_jax.envs.parts import tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import LONGEST_HORIZON, assemble

Vector = Float[np.ndarray, " parameters"]
Build = Callable[[Vector], MDP]
_DEFAULT_SIZES = {"states": 3, "actions": 2, "horizon": 8}
_LEAST_CHANCE = 1e-9  # an outcome that cannot happen is dropped, and a narrower model needs a program of its own
_WORDS = {"sequence": "a start_sequence padded to", "staged": "stage_dependent", "mask": "available of shape"}


def every_table(vector: Vector, *, states: int, actions: int, horizon: int) -> MDP:
    """For each pair in turn, the logits of its S successors and of its Bernoulli reward. Episodes start in state 0."""
    logits = vector.reshape(states, actions, states + 1)
    moves = _LEAST_CHANCE + (1 - states * _LEAST_CHANCE) * softmax(logits[..., :-1], axis=-1)
    outcomes = tabled(np.arange(states), moves, expit(logits[..., -1:]))
    return assemble(outcomes, horizon=horizon, reward_noise="bernoulli")


@dataclasses.dataclass(frozen=True)
class Family:
    """Builds models, and refuses any whose shape is not that of the model at the zero vector."""

    build: Build
    parameters: int
    shape: Shape

    @classmethod
    def checked(cls, build: Any, parameters: Any, states: Any, actions: Any, horizon: Any) -> "Family":
        """From the arguments of `worst_mdp`."""
        given = {"states": states, "actions": actions, "horizon": horizon}
        given = {
            name: checks.whole(name, size, least=1 + (name == "actions"), most=LONGEST_HORIZON)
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
            build = functools.partial(every_table, **sizes)
        elif not callable(build):
            raise InputError(f"family is {build!r:.60}; it must be a function from a vector of numbers to an MDP")
        build = cast(Build, build)
        shape = Shape.of(_built(build, np.zeros(parameters)))
        for name, size in given.items():
            if (found := getattr(shape, name)) != size:
                raise InputError(f"{name} is {size:,}, but the family's models have {found:,}; leave {name} out")
        return cls(build, parameters, shape)

    def __call__(self, vector: Vector) -> MDP:
        """The number of outcomes may vary: it is no part of the problem, and costs only another compilation."""
        mdp = _built(self.build, vector)
        for name, first, now in zip(Shape._fields, self.shape, Shape.of(mdp), strict=True):
            if now != first and name != "outcomes":
                raise InputError(
                    f"family changes its shape: it gives {_WORDS.get(name, name)} {first!r} at the zero vector and "
                    f"{now!r} at {_shown(vector)}; let the vector set only probabilities and rewards"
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
    return f"[{', '.join(f'{entry:.3g}' for entry in vector[:6])}{', ...' * (len(vector) > 6)}]"

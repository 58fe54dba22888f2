"""Stand-ins for the taxi and inventory domains of section 6.2 of the paper."""

import decimal

import numpy as np

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.envs.parts import tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import check_size

_STANDS = ((0, 0), (0, 4), (4, 0), (4, 3))
_WALL_TO_THE_EAST = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}
_ABOARD = 4
_TAXI_SHAPE = (5, 5, 5, 4)  # row, column, passenger, destination
_DELIVERED = 500
_TAXI_ACTIONS = ("south", "north", "east", "west", "pick up", "drop off")


@family
def taxi(horizon: int = 200) -> MDP:
    """A stand-in for the taxi domain: Dietterich's (2000), with the rules and numbering of Gymnasium's Taxi.

    A step costs 1, a wrong pick-up or drop-off costs 10, and a delivery pays 20 and leads to state 500 for good.
    """
    situations = list(np.ndindex(_TAXI_SHAPE))
    table = np.array([*(_taxi_actions(*situation) for situation in situations), [(_DELIVERED, 0)] * 6])
    waiting = np.array([passenger not in (destination, _ABOARD) for *_, passenger, destination in situations] + [False])
    outcomes = tabled(table[..., :1], 1.0, table[..., 1:])
    return assemble(
        outcomes, horizon=horizon, start=waiting / waiting.sum(), reward_range=None, action_names=_TAXI_ACTIONS
    )


def _taxi_actions(row: int, column: int, passenger: int, destination: int) -> list[tuple[int, int]]:
    """Each action's successor and reward."""

    def state(row: int = row, column: int = column, passenger: int = passenger) -> int:
        return ((row * 5 + column) * 5 + passenger) * 4 + destination

    stand = _STANDS.index((row, column)) if (row, column) in _STANDS else None
    east = column + (column < 4 and (row, column) not in _WALL_TO_THE_EAST)
    west = column - (column > 0 and (row, column - 1) not in _WALL_TO_THE_EAST)
    drives = state(row=min(row + 1, 4)), state(row=max(row - 1, 0)), state(column=east), state(column=west)
    pick_up = drop_off = (state(), -10)
    if stand == passenger:
        pick_up = state(passenger=_ABOARD), -1
    elif stand is not None and passenger == _ABOARD:
        drop_off = (_DELIVERED, 20) if stand == destination else (state(passenger=stand), -1)
    return [*((successor, -1) for successor in drives), pick_up, drop_off]


@family
def inventory(capacity: int = 100, horizon: int = 20, *, demand: float = 20.0) -> MDP:
    """A stand-in for the inventory domain: fill the store or wait, and then meet a Poisson demand.

    The state is the stock, at first 0. A sale earns 1; an order costs 10, and 0.5 for each unit; a unit left over
    costs 0.05. Demand that cannot be met is lost.
    """
    capacity = checks.whole("capacity", capacity)
    demand = checks.real("demand", demand, least=0, strict=True)
    check_size(2 * (capacity + 1) ** 2)
    stock, orders, sold = np.ogrid[: capacity + 1, :2, : capacity + 1]
    level = np.where(orders, capacity, stock)
    exactly, at_least = _poisson(demand, capacity + 1)
    left = np.maximum(level - sold, 0)
    outcomes = tabled(
        successor=left,
        probability=np.select([sold < level, sold == level], [exactly, at_least]),
        reward=sold - 10 * orders - 0.5 * (level - stock) - 0.05 * left,
    )
    return assemble(outcomes, horizon=horizon, reward_range=None, action_names=("wait", "order"))


def _poisson(mean: float, count: int) -> np.ndarray:
    """Return P(X = k) and P(X >= k) for each k below `count`, with the same bits on every processor.

    NumPy's `exp` rounds differently with AVX-512, which would give the model another fingerprint. Decimal arithmetic
    does not, and with these digits even the tail at which a float underflows survives the subtraction.
    """
    with decimal.localcontext(decimal.Context(prec=360, Emin=decimal.MIN_EMIN, traps=[])):
        rate = decimal.Decimal(mean)
        exactly, at_least = (-rate).exp(), decimal.Decimal(1)
        rows = []
        for k in range(count):
            rows.append((float(exactly), float(at_least)))
            at_least -= exactly
            exactly *= rate / (k + 1)
    return np.transpose(rows)

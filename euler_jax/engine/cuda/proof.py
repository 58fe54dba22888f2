"""Before a kernel is trusted on a card, it plays a short job beside the CPU kernel."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from euler_jax.checks import InputError
from euler_jax.compiler.targets.ptx import Kernel
from euler_jax.engine.cuda.arguments import WINDOW
from euler_jax.engine.fused.calls import Calls
from euler_jax.engine.fused.engine import FusedRunner
from euler_jax.engine.interface import Runner
from euler_jax.engine.rewards import LAWS
from euler_jax.engine.state import Batch, Counts, State

_TILES, _MOST_PLANS, _EFFORT = 2, 16, 10**8  # the last is about a tenth of a second on a CPU
_MOST_VISITS = 10**6
_ROUNDING, _MOST_PARTED = 1e-4, 1 / 16  # for a kernel that approximates, in which a last bit may flip a tie

_passed: set[tuple[Any, Kernel]] = set()


def require(card: Any, kernel: Kernel, calls: Calls, batch: Batch, on_cards: Callable[..., Runner]) -> None:
    """Refuse a kernel that does not give the CPU's bits on this card, from the first tiles of the job itself."""
    if (card, kernel) in _passed:
        return
    batch = batch.part(slice(_TILES))
    keys = batch.constants.keys + np.arange(batch.constants.lanes, dtype=np.uint32)  # so that no lane is a spare one
    batch = batch._replace(constants=batch.constants._replace(keys=keys))
    if not batch.owner.any():  # or the CPU would copy one model's tables to every lane
        batch = batch._replace(owner=batch.owner[:, :1])
    state = _experienced(calls, batch, calls.blank(batch))
    plans = int(np.clip(_EFFORT // (batch.zeros(bool).size * calls.shape.effort), 2, _MOST_PLANS))
    stops = np.array([1, calls.mode.most_steps // calls.shape.horizon // 2 if calls.mode.leaps else plans])

    def played(runner: Runner) -> list[np.ndarray]:
        """Every number that it ends with, as [tiles, ..., lanes]."""
        readings = jax.tree.map(lambda rows: rows.swapaxes(0, 1), runner.advance(stops, plans).readings)
        return [leaf for leaf in jax.tree.leaves((runner.state(), readings)) if leaf.ndim]

    ours, theirs = played(on_cards(calls, [card], batch, state)), played(FusedRunner(calls, batch, state, WINDOW))
    parted, rounding = batch.zeros(bool), _ROUNDING * kernel.approximates
    for one, other in zip(ours, theirs, strict=True):
        parted |= ~np.isclose(one, other, rounding, rounding, equal_nan=True).all(axis=tuple(range(1, one.ndim - 1)))
    if parted.mean() > _MOST_PARTED * kernel.approximates:
        raise InputError(
            f"the cuda backend gave other numbers than the CPU kernel in {parted.sum()} of {parted.size} trial runs on "
            f'the {card.name} with CUDA driver {card.driver}, so it is not used; use backend "jax", and please report '
            "what scripts/check_accelerator.py prints"
        )
    _passed.add((card, kernel))


def _experienced(calls: Calls, batch: Batch, state: State) -> State:
    """With few or many visits to each pair, since early in a run every bound is at its cap and would hide a fault."""
    (outcomes, tallies), shape, random = state.runs.counts, calls.shape, np.random.default_rng(0)
    most = min(_MOST_VISITS, calls.mode.most_steps / (2 * shape.entries * shape.horizon))
    scale = most ** random.random((len(outcomes), *[1] * (outcomes.ndim - 2), outcomes.shape[-1]))
    probability = batch.tiles().tables.probability
    probability = probability.reshape(len(outcomes), *[1] * (outcomes.ndim - probability.ndim), *probability.shape[1:])
    outcomes = np.floor(scale * probability * random.uniform(0.5, 1, outcomes.shape)).astype(outcomes.dtype)
    most_tallied = outcomes if LAWS[shape.reward_noise].by_outcome else outcomes.sum(axis=-2)
    tallies = tuple(np.floor(most_tallied * random.random(each.shape)).astype(each.dtype) for each in tallies)
    return state._replace(runs=state.runs._replace(counts=Counts(outcomes, tallies)))  # type: ignore[arg-type]

"""Check a kernel before it is trusted on a card, by playing a short job beside the CPU kernel."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from euler_jax.compiler.targets import cpu
from euler_jax.compiler.targets.ptx import Kernel
from euler_jax.engine.fused.engine import FusedRunner, KernelBackend
from euler_jax.engine.interface import CardError, Runner
from euler_jax.engine.rewards import LAWS
from euler_jax.engine.state import Batch, Counts, State

_TILES = 2
_MOST_PLANS = 16
_EFFORT = 10**8  # about a tenth of a second on a CPU
_MOST_VISITS = 10**6
# A kernel with library functions may differ in a last bit. That can flip an argmax tie, and the run then diverges.
_ROUNDING, _MOST_DIVERGED = 1e-4, 1 / 16

_passed: set[tuple[Any, Kernel]] = set()


def require(card: Any, kernel: Kernel, backend: KernelBackend, batch: Batch, on_card: Callable[..., Runner]) -> None:
    """Refuse a kernel that does not give the CPU's bits on this card. The trial uses the job's own first tiles."""
    if (card, kernel) in _passed:
        return
    shape, mode = backend.shape, backend.mode
    batch = batch.part(slice(_TILES))
    keys = batch.constants.keys + np.arange(batch.constants.lanes, dtype=np.uint32)  # so that no lane is a spare one
    batch = batch._replace(constants=batch.constants._replace(keys=keys))
    if shape.rows or not batch.owner.any():  # a CPU cannot mix ragged models, and need not copy one model to each lane
        batch = batch._replace(owner=batch.owner[:, :1])
    state = _with_made_up_counts(backend, batch, backend.blank(batch))
    plans = int(np.clip(_EFFORT // (batch.zeros(bool).size * shape.effort), 2, _MOST_PLANS))
    stops = np.array([1, mode.most_steps // shape.horizon // 2 if mode.leaps else plans])

    def played(runner: Runner) -> list[np.ndarray]:
        """Return the final state and the readings that every run has reached, as arrays [tiles, ..., lanes]."""
        readings = runner.advance(stops, plans).readings
        readings = jax.tree.map(lambda rows: rows[: 1 if mode.leaps else None].swapaxes(0, 1), readings)
        return [leaf for leaf in jax.tree.leaves((runner.state(), readings)) if leaf.ndim]

    found = played(on_card(backend, card, batch, state, len(stops)))
    with cpu.fused_multiply_adds():
        expected = played(FusedRunner(backend, batch, state))
    diverged = batch.zeros(bool)
    rounding = _ROUNDING if kernel.approximates else 0
    for one, other in zip(found, expected, strict=True):
        diverged |= ~np.isclose(one, other, rounding, rounding, equal_nan=True).all(axis=tuple(range(1, one.ndim - 1)))
    if diverged.mean() > (_MOST_DIVERGED if kernel.approximates else 0):
        raise CardError(
            f"the cuda backend gave other numbers than the CPU kernel in {diverged.sum()} of {diverged.size} trial "
            f'runs on the {card.name} with CUDA driver {card.driver}, so it is not used; use backend "fused", and '
            "please report what scripts/check_accelerator.py prints"
        )
    _passed.add((card, kernel))


def _with_made_up_counts(backend: KernelBackend, batch: Batch, state: State) -> State:
    """Give each run few or many visits, since early in a run every bound is at its cap and would hide a fault."""
    outcomes, tallies = state.runs.counts
    shape, random = backend.shape, np.random.default_rng(0)
    most = min(_MOST_VISITS, backend.mode.most_steps / (2 * shape.entries * shape.horizon))
    scale = most ** random.random((len(outcomes), *[1] * (outcomes.ndim - 2), outcomes.shape[-1]))
    probability = batch.tiles().tables.probability
    probability = probability.reshape(len(outcomes), *[1] * (outcomes.ndim - probability.ndim), *probability.shape[1:])
    outcomes = np.floor(scale * probability * random.uniform(0.5, 1, outcomes.shape)).astype(outcomes.dtype)
    most_tallied = outcomes
    if not LAWS[shape.reward_noise].by_outcome:  # a ragged model's counts do not lie by pair, so it tallies nothing
        most_tallied = 0 if shape.rows else outcomes.sum(axis=-2)
    tallies = tuple(np.floor(most_tallied * random.random(each.shape)).astype(each.dtype) for each in tallies)
    return state._replace(runs=state.runs._replace(counts=Counts(outcomes, tallies)))  # type: ignore[arg-type]

"""How far the fused kernel is from what one core's multipliers and square-root unit allow."""

from collections.abc import Callable
from functools import partial

import numpy as np

import euler_jax as ej
from benchmarks import yardstick
from benchmarks.measure import CASES, bold, header, rate, row, seconds
from euler_jax.compiler import cpu
from euler_jax.compiler.code import Buffer, Code
from euler_jax.compiler.values import Value, sqrt

_RUNS = 128
_CHAINS, _ROUNDS = 12, 10**7  # enough independent chains to hide every latency, and few enough to stay in registers


def limit(duration: float) -> None:
    """Count the operations in one episode of EULER's backward pass, and the time that they alone would take."""
    multiplies, roots = _peak(lambda x, y: x * y + y), _peak(lambda x, y: sqrt(x))
    print(f"\nOne core does {multiplies / 1e9:.1f} billion multiply-adds a second, or {roots / 1e9:.1f} billion roots.")
    header("one episode", "multiplies", "square roots", "least time", "measured", "share of the limit")
    for name, build in CASES.items():
        mdp = build()
        run = partial(bold, mdp, seeds=_RUNS, workers=1, backend="fused", check_bounds="everywhere")
        counts, measured = _operations(mdp), 1 / rate(run, duration, _RUNS)
        least = max(counts[0] / multiplies, counts[1] / roots)
        times = (f"{each * 1e9:,.0f} ns" for each in (least, measured))
        row(name, *(f"{count:,}" for count in counts), *times, f"{least / measured:.0%}")


def _operations(mdp: ej.MDP) -> tuple[int, int]:
    """Count multiplies and roots: 8 m + 6 and 3 for a pair with m > 1 outcomes, 6 for one with 1, and 2 for a state."""
    lengths = (mdp.to_arrays()[0] > 0).sum(axis=-1)
    multiplies = np.where(lengths > 1, 8 * lengths + 6, 6).sum() + 2 * mdp.states
    return mdp.horizon * int(multiplies), mdp.horizon * 3 * int((lengths > 1).sum())


def _peak(operation: Callable[[Value, Value], Value]) -> float:
    """Measure single float32 operations a second, in full vectors."""
    numbers = np.full((1, _CHAINS, yardstick.vector_lanes()), 0.5, np.float32)
    taken = seconds(cpu.run, _repeat, operation, numbers.shape[-1], numbers, repeats=3)
    return _ROUNDS * numbers.size / taken


def _repeat(code: Code, operation: Callable[[Value, Value], Value], numbers: Buffer) -> None:
    other, chains = numbers[0], [code.variable(numbers[index]) for index in range(_CHAINS)]
    for _ in code.loop(_ROUNDS):
        for chain in chains:
            chain.value = operation(chain.value, other)
    for index, chain in enumerate(chains):
        numbers[index] = chain.value

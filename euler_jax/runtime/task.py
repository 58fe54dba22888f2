"""A job under way: it can stop between any two calls of an engine, and go on later or in another process."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from euler_jax import checks
from euler_jax.engine.devices import Machine, pinned_settings
from euler_jax.engine.placement import place
from euler_jax.runtime.packing import Batch, Group
from euler_jax.runtime.recorder import Recorder

SECONDS_A_CALL = 0.2
Key = tuple[int, int]  # a group, and a batch of it


class _Pause(NamedTuple):
    """Where a batch stopped: the checkpoints that all its runs have passed, and the leaves of its state."""

    passed: int
    leaves: list[np.ndarray]


class Task:
    """The batches of one job and their recorder. Several threads may run batches at once, each a different one."""

    def __init__(self, groups: Sequence[Group], machine: Machine, recorder: Recorder) -> None:
        self.groups, self.recorder = groups, recorder
        self._placed = [place(group, machine) for group in groups]
        self._budgets = [1] * len(groups)  # the plans that fill one call
        self._shares = [np.zeros(placed.group.batch_count) for placed in self._placed]
        self._finished = [np.zeros(len(shares), bool) for shares in self._shares]
        self._pauses: dict[Key, _Pause] = {}

    @property
    def finished(self) -> bool:
        return all(flags.all() for flags in self._finished)

    @property
    def share_done(self) -> float:
        efforts = [(placed.group.effort, shares) for placed, shares in zip(self._placed, self._shares, strict=True)]
        return float(sum(effort * shares.sum() for effort, shares in efforts) / sum(e * len(s) for e, s in efforts))

    def batches(self) -> Iterator[tuple[Key, Batch]]:
        """Those that are not finished."""
        for group, placed in enumerate(self._placed):
            for index, batch in enumerate(placed.group.batches()):
                if not self._finished[group][index]:
                    yield (group, index), batch

    def run(self, key: Key, batch: Batch, wanted: Callable[[], bool]) -> bool:
        """Advance a batch by one short call, and by more while `wanted()`; and say whether it finished."""
        (group, index), recorder, placed = key, self.recorder, self._placed[key[0]]
        engine, checkpoints = placed.group.engine, placed.group.job.checkpoints
        with pinned_settings(x64=engine.FLOATS is np.float64):
            tiles = placed.put(batch.tiles)
            passed, state = 0, placed.start(tiles, keep_plan=recorder.needs_plan)
            if pause := self._pauses.get(key):
                passed, state = pause.passed, placed.put(_thawed(pause.leaves, state))
            while passed < len(checkpoints):
                # The state itself can be read only where a call ends.
                ahead = checkpoints[passed : passed + (1 if recorder.needs_state else engine.WINDOW)]
                budget, began = self._budgets[group], time.perf_counter()
                state, readings = placed.advance(tiles, state, ahead, budget)
                episode = np.array(state.episode)
                reached = int(np.searchsorted(ahead, episode.min(), side="right"))
                self._budgets[group] = _paced(budget, time.perf_counter() - began, spent=reached < len(ahead))

                recorder.add_readings(batch, passed, ahead[: len(readings.episode)], readings)
                if reached and recorder.needs_state:
                    recorder.add_state(batch, passed, jax.device_get(state.runs))
                passed += reached
                self._shares[group][index] = engine.share_done(episode, checkpoints[-1])
                if passed < len(checkpoints) and not wanted():
                    self._pauses[key] = _Pause(passed, _frozen(state))
                    return False
        self._pauses.pop(key, None)
        self._shares[group][index], self._finished[group][index] = 1, True
        return True

    @property
    def plan(self) -> list[list[Any]]:
        """How runs lie in batches. A snapshot serves only a task of the same job that has the same plan."""
        return [[each.group.backend, *each.group.layout, each.group.mixed] for each in self._placed]

    def snapshot(self) -> dict[str, np.ndarray]:
        """All progress, as named arrays. No batch may be running."""
        arrays = self._progress()
        arrays["pauses"] = np.array([(*key, pause.passed, len(pause.leaves)) for key, pause in self._pauses.items()])
        for (group, index), pause in self._pauses.items():
            arrays |= {f"state {group} {index} {number}": leaf for number, leaf in enumerate(pause.leaves)}
        return arrays

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        for name, array in self._progress().items():
            array[...] = snapshot[name]
        for group, index, passed, leaves in snapshot["pauses"].tolist():
            self._pauses[group, index] = _Pause(passed, [snapshot[f"state {group} {index} {n}"] for n in range(leaves)])

    def _progress(self) -> dict[str, np.ndarray]:
        return (
            {f"recorded {name}": array for name, array in self.recorder.arrays.items()}
            | {"optimal_value": self.recorder.optimal_value}
            | {f"shares {group}": shares for group, shares in enumerate(self._shares)}
            | {f"finished {group}": flags for group, flags in enumerate(self._finished)}
        )


def threads_for(groups: Sequence[Group], machine: Machine) -> int:
    """As many of the machine's threads as its free memory has batches for."""
    largest = max(group.batch_bytes for group in groups)
    checks.memory("one batch of runs", largest, "use a smaller model or a shorter horizon")
    return min(machine.threads, max(1, checks.free_bytes() // largest))


def _paced(budget: int, seconds: float, *, spent: bool) -> int:
    """The budget for the next call. One that ended before its budget was spent says nothing in favour of more."""
    factor = min(SECONDS_A_CALL / max(seconds, 1e-6), 16 if spent else 1)
    return max(1, int(budget * factor))


def _is_key(leaf: Any) -> bool:
    """An agent's memory may hold random keys, which NumPy cannot."""
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _frozen(state: Any) -> list[np.ndarray]:
    return [np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf) for leaf in jax.tree.leaves(state)]


def _thawed(leaves: list[np.ndarray], like: Any) -> Any:
    def thaw(stored: np.ndarray, leaf: Any) -> Any:
        if _is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(stored), impl=jax.random.key_impl(leaf))
        return stored.view(leaf.dtype).copy()  # a file forgets types such as bfloat16

    return jax.tree.map(thaw, jax.tree.unflatten(jax.tree.structure(like), leaves), like)

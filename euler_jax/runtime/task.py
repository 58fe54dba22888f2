"""A job under way: it can stop between any two calls of a backend, and go on later or in another process."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from euler_jax import checks, memory
from euler_jax.engine.devices import Machine, pinned_settings
from euler_jax.engine.faults import Failure, refusal
from euler_jax.engine.layout import Layout
from euler_jax.engine.state import State, frozen, thawed
from euler_jax.runtime.driver import SECONDS_A_CALL, Driver
from euler_jax.runtime.packing import Group, Job, Packed, groups
from euler_jax.runtime.recorder import Recorder

Key = tuple[int, int]  # a group, and a batch of it


class _Pause(NamedTuple):
    """Where a batch stopped: the checkpoints that all its runs have passed, and the leaves of its state."""

    passed: int
    leaves: list[np.ndarray]


class Task:
    """The batches of one job and their recorder. Several threads may run batches at once, each a different one."""

    def __init__(self, job: Job, machine: Machine) -> None:
        self.groups = groups(job, machine.platform)
        self.recorder = Recorder(job, self.groups)
        self.job, self._engines = job, [group.backend.on(machine, group.demand) for group in self.groups]
        self._budgets = [1] * len(self.groups)  # the plans that fill one call
        self._shares = [np.zeros(group.demand.batch_count(layout)) for group, layout in self._layouts]
        self._finished = [np.zeros(len(shares), bool) for shares in self._shares]
        self._pauses: dict[Key, _Pause] = {}

    @property
    def _layouts(self) -> list[tuple[Group, Layout]]:
        return [(group, engine.layout) for group, engine in zip(self.groups, self._engines, strict=True)]

    @property
    def finished(self) -> bool:
        return all(flags.all() for flags in self._finished)

    @property
    def share_done(self) -> float:
        efforts = [(engine.layout.effort, shares) for engine, shares in zip(self._engines, self._shares, strict=True)]
        return float(sum(effort * shares.sum() for effort, shares in efforts) / sum(e * len(s) for e, s in efforts))

    def finish(self, threads: int, report: Callable[[float], None]) -> None:
        """Run every batch, and report the share done a few times a second."""

        def watch() -> bool:
            report(self.share_done)
            return True

        Driver([self], threads).run(watch)
        report(1.0)

    def batches(self) -> Iterator[tuple[Key, Packed]]:
        """Those that are not finished."""
        for number, (group, layout) in enumerate(self._layouts):
            for index, packed in enumerate(group.batches(layout)):
                if not self._finished[number][index]:
                    yield (number, index), packed

    def run(self, key: Key, packed: Packed, wanted: Callable[[], bool]) -> bool:
        """Advance a batch by one short call, and by more while `wanted()`; and say whether it finished."""
        (group, index), recorder, engine = key, self.recorder, self._engines[key[0]]
        mode, checkpoints = self.job.mode, self.job.checkpoints
        with pinned_settings(x64=mode.leaps):
            passed, state = 0, engine.blank(packed.batch)
            if pause := self._pauses.get(key):
                passed, state = pause.passed, _thawed(pause.leaves, state)
            runner = engine.load(packed.batch, state)
            while passed < len(checkpoints):
                # The state itself can be read only where a call ends.
                ahead = checkpoints[passed : passed + (1 if recorder.needs_state else engine.layout.window)]
                budget, began = self._budgets[group], time.perf_counter()
                episode, failure, readings = runner.advance(ahead, budget)
                self._refuse_any(failure, packed)
                reached = int(np.searchsorted(ahead, episode.min(), side="right"))
                self._budgets[group] = _paced(budget, time.perf_counter() - began, spent=reached < len(ahead))

                recorder.add_readings(packed, passed, ahead[: len(readings.episode)], readings)
                if reached and recorder.needs_state:
                    recorder.add_state(packed, passed, runner.state().runs)
                passed += reached
                self._shares[group][index] = mode.share_done(episode, checkpoints[-1])
                if passed < len(checkpoints) and not wanted():
                    self._pauses[key] = _Pause(passed, _frozen(runner.state()))
                    return False
        self._pauses.pop(key, None)
        self._shares[group][index], self._finished[group][index] = 1, True
        return True

    def _refuse_any(self, failure: Failure, packed: Packed) -> None:
        if failure.cause.any():
            first = np.unravel_index(np.where(failure.cause, failure.episode, np.inf).argmin(), failure.cause.shape)
            (agent, instance, seed), (agents, instances) = (int(index[first]) for index in packed.runs), self.job.labels
            when = f"in episode {int(failure.episode[first]):,} of seed {self.job.seeds[seed]} on {instances[instance]}"
            raise refusal(agents[agent], when, int(failure.cause[first]), self.job.mdps[instance].actions)

    @property
    def packing(self) -> list[list[Any]]:
        """How runs lie in batches. A snapshot serves only a task of the same job that is packed alike."""
        return [[group.backend.name, layout.tiles, layout.lanes, layout.mixed] for group, layout in self._layouts]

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
    largest = max(group.layout.bytes for group in groups)
    checks.memory("one batch of runs", largest, "use a smaller model or a shorter horizon")
    return min(machine.threads, max(1, memory.free_bytes() // largest))


def _paced(budget: int, seconds: float, *, spent: bool) -> int:
    """The budget for the next call. One that ended before its budget was spent says nothing in favour of more."""
    factor = min(SECONDS_A_CALL / max(seconds, 1e-6), 16 if spent else 1)
    return max(1, int(budget * factor))


def _with_failure(state: State, failure: Any) -> State:
    return state._replace(runs=state.runs._replace(failure=failure))


def _frozen(state: State) -> list[np.ndarray]:
    """A run that has failed is never paused, so a snapshot has no record of failures."""
    return frozen(_with_failure(state, None))


def _thawed(leaves: list[np.ndarray], blank: State) -> State:
    return _with_failure(thawed(leaves, _with_failure(blank, None)), blank.runs.failure)

"""Run a job's batches. A task can pause between any two calls of a backend, and go on later or in another process."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import xarray as xr

from euler_jax import checks, memory
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine, pinned_settings
from euler_jax.engine.faults import Failure, refusal
from euler_jax.engine.interface import Backend, CardError, Engine, warn
from euler_jax.engine.state import State
from euler_jax.runtime.batching import Group, Job, Packed
from euler_jax.runtime.driver import SECONDS_A_CALL, Driver, in_background, paced
from euler_jax.runtime.options import EACH
from euler_jax.runtime.recording import BatchRecorder, Recorder

Fields = dict[str, np.ndarray]  # a state by the names of its fields, with runs on the first axis

_SECONDS_BETWEEN_COPIES = 60  # of a card's state to the host, which bounds the work that its failure can cost


@dataclass(eq=False)
class Segment:
    """Consecutive runs of one group that are told the same K, and how far they have come.

    Attributes:
        slowest, fastest: The fewest and the most episodes that any of the runs had played when it was last saved.
        state: Their state then. It is None before the first episode, and after the last unless it is kept.
        share: The share of their work that is done, which is also updated while they run.
    """

    group: int
    planned_episodes: int
    runs: range
    slowest: int = 0
    fastest: int = 0
    state: Fields | None = None
    share: float = 0

    def part(self, runs: range) -> "Segment":
        """Select some of the runs."""
        rows = slice(runs.start - self.runs.start, runs.stop - self.runs.start)
        return replace(self, runs=runs, state=self.state and {name: field[rows] for name, field in self.state.items()})


class Task:
    """A job under way on a machine. Several threads may run its segments at once, each a different one.

    Args:
        keep_state: Whether to keep the runs' final states, so that a longer job can go on from them.
    """

    def __init__(self, job: Job, machine: Machine, keep_state: bool = False) -> None:
        self.job = job
        self.machine = machine
        self.recorder = Recorder(job)
        self._lengths = job.options.run_lengths
        self._keep_state = keep_state and job.options.planned_episodes != EACH
        self._lock = threading.RLock()
        self._engines: dict[int, tuple[Backend, Engine]] = {}
        self._budgets = [1] * len(job.groups)  # the plans that fill one call
        self._ran: list[set[str]] = [set() for _ in job.groups]
        self._driver: Driver[Task] | None = None
        self._reset([])
        if self._keep_state:
            size = sum(
                group.workload.runs * (group.workload.state_bytes + group.backend.cost.bytes) for group in job.groups
            )
            checks.memory("the state of every run", 2 * size, "use fewer seeds, or simulate, which keeps no state")

    def _reset(self, segments: list[Segment]) -> None:
        """Begin from these segments, and from the first episode for the runs that they lack."""
        begun = {(segment.group, segment.planned_episodes) for segment in segments}
        self._segments = segments + [
            Segment(number, planned, range(group.workload.runs))
            for planned in reversed(self._lengths)  # the longest first, so that the threads end together
            for number, group in enumerate(self.job.groups)
            if (number, planned) not in begun
        ]
        self._runs_left = [0] * len(self.job.groups)
        for segment in self._segments:
            length = self._lengths[segment.planned_episodes]
            segment.share = self.job.options.mode.share_done(np.array(segment.slowest), length)
            self._runs_left[segment.group] += len(segment.runs) if segment.slowest < length else 0

    # Progress

    @property
    def finished(self) -> bool:
        return not any(self._runs_left)

    @property
    def share_done(self) -> float:
        """The share of the estimated work that is done."""
        layouts = [group.layout for group in self.job.groups]
        efforts = [layout.tile_effort / layout.lanes for layout in layouts]
        leaps = self.job.options.mode.leaps
        plans = {planned: np.log1p(length / 100) if leaps else length for planned, length in self._lengths.items()}
        segments = self._segments
        costs = [efforts[each.group] * len(each.runs) * plans[each.planned_episodes] for each in segments]
        return float(np.average([segment.share for segment in segments], weights=costs))

    @property
    def episodes_played(self) -> int:
        """The most episodes that any run has played, once no batch is running."""
        self._join()
        return max(segment.fastest for segment in self._segments)

    @property
    def backends(self) -> set[str]:
        """The names of the backends that have run, or will."""
        return set().union(*self._backends_by_group)

    @property
    def device(self) -> str:
        """The kinds of processor that those backends use."""
        return ", ".join(sorted(self._devices))

    @property
    def _backends_by_group(self) -> list[set[str]]:
        return [ran or {group.backend.name} for ran, group in zip(self._ran, self.job.groups, strict=True)]

    @property
    def _devices(self) -> set[str]:
        return {self.machine.kind(name) for name in self.backends}

    def result(self) -> xr.Dataset:
        """Label the recorded arrays, without copying them."""
        return self.recorder.dataset(self._backends_by_group, self._devices)

    # Running

    def finish(self, report: Callable[[float], object]) -> None:
        """Run every batch, and report the share done a few times a second."""
        self._join()
        while not self.finished:
            failure = self.machine.card_failure

            def watch(failure: str | None = failure) -> bool:
                report(self.share_done)
                return self.machine.card_failure == failure  # the CPU kernel wants more threads than a card

            self._driver = Driver([self], threads_for(self.job.groups, self.machine))
            self._driver.run(watch)
        self._driver = None
        report(1.0)

    def _join(self) -> None:
        """Wait for any threads that a repeated Ctrl-C left behind."""
        if self._driver is not None:
            self._driver.join()

    def batches(self) -> Iterator[Segment]:
        """Yield the unfinished segments, cut to the size of a batch."""
        with self._lock:
            segments = []
            for segment in self._segments:
                if self._is_finished(segment):
                    segments.append(segment)
                else:
                    group, layout = self.job.groups[segment.group], self._engine(segment.group)[1].layout
                    segments += map(segment.part, group.split(segment.runs, layout))
            self._segments = segments
        return iter([segment for segment in segments if not self._is_finished(segment)])

    def run(self, segment: Segment, wanted: Callable[[], bool]) -> bool:
        """Advance a segment by one short call, and by more while `wanted()`; and tell whether it finished."""
        backend, engine = self._engine(segment.group)
        group = self.job.groups[segment.group]
        if next(group.split(segment.runs, engine.layout)) != segment.runs:  # it was cut for a card that has failed
            return False
        slots = self.machine.slots(backend.name)
        while not slots.acquire(timeout=SECONDS_A_CALL):
            if not wanted():
                return False
        try:
            with pinned_settings(x64=self.job.options.mode.leaps):
                self._play(segment, backend, engine, wanted)
        except CardError as error:
            if self.job.options.backend != "auto":
                raise
            if self.machine.give_up_cards(str(error)):
                warn(f"the GPU cannot be used, so the CPU kernel takes over and nothing is lost: {error}")
            return False
        finally:
            slots.release()
        if not self._is_finished(segment):
            return False
        with self._lock:
            self._runs_left[segment.group] -= len(segment.runs)
            if not self._runs_left[segment.group]:
                group.forget_tables()
        return True

    def _is_finished(self, segment: Segment) -> bool:
        return segment.slowest >= self._lengths[segment.planned_episodes]

    def _engine(self, number: int) -> tuple[Backend, Engine]:
        """Return a group's backend and its engine, which are the CPU kernel's once the cards have been given up."""
        group = self.job.groups[number]
        name = _backend_name(group, self.machine)
        with self._lock:
            if number not in self._engines or self._engines[number][0].name != name:
                backend = group.backend if name == group.backend.name else group.on_cpu()
                self._engines[number] = backend, backend.on(self.machine, group.workload)
            return self._engines[number]

    def _play(self, segment: Segment, backend: Backend, engine: Engine, wanted: Callable[[], bool]) -> None:
        """Pack a segment as a batch, advance it, record its readings, and save how far it came."""
        job, group = self.job, self.job.groups[segment.group]
        length = self._lengths[segment.planned_episodes]
        stops = np.array([length]) if job.options.planned_episodes == EACH else job.checkpoints
        packed = group.pack(segment.runs, engine.layout, segment.planned_episodes)
        recorder = BatchRecorder(self.recorder, group, packed, is_longest=length == job.checkpoints[-1])
        state = engine.blank(packed.batch)
        if segment.state is not None:
            state = _from_fields(segment.state, segment.slowest, state, packed, backend)
        episode, budget = state.episode, self._budgets[segment.group]
        is_remote = self.machine.is_remote(backend.name)

        def save(fields: Fields | None) -> None:
            recorded()  # a saved state must never be ahead of the readings
            segment.state, segment.slowest, segment.fastest = fields, int(episode.min()), int(episode.max())
            self._ran[segment.group].add(backend.name)

        with in_background(is_remote) as (record, recorded), closing(engine.load(packed.batch, state)) as runner:
            del state
            saved = time.perf_counter()
            while True:
                ahead = stops[np.searchsorted(stops, episode.min(), side="right") :][: engine.layout.window]
                before, began = episode, time.perf_counter()
                episode, failure, readings = runner.advance(ahead, budget)
                budget = paced(budget, time.perf_counter() - began, spent=episode.min() < ahead[-1])
                self._refuse_any(failure, packed)
                record(recorder.add, ahead, readings, before, episode)
                stopped_in = readings.records.stopped_in
                if stopped_in is None:  # stopped runs cost nothing, so their budget would be far too large for others
                    self._budgets[segment.group] = budget
                elif not job.options.mode.leaps and episode < length and stopped_in[-1].all():
                    record(recorder.repeat, stops[stops > episode], readings)
                    episode = np.array(length)
                segment.share = max(segment.share, job.options.mode.share_done(episode, length))
                if episode.min() >= length or not wanted():
                    break
                if backend.name == "cuda" and began > saved + _SECONDS_BETWEEN_COPIES:
                    save(_to_fields(runner.state(), packed, backend))
                    saved = began
            keep = self._keep_state or episode.min() < length
            fields = _to_fields(runner.state(), packed, backend) if keep else None
        save(fields)

    def _refuse_any(self, failure: Failure, packed: Packed) -> None:
        """Raise the error of the run that failed first, if any did."""
        if not failure.cause.any():
            return
        job = self.job
        first = np.unravel_index(np.where(failure.cause, failure.episode, np.inf).argmin(), failure.cause.shape)
        agent, instance, seed = (index[packed.lane_runs[first]] for index in packed.runs)
        when = (
            f"in episode {int(failure.episode[first]):,} of seed {job.seeds[seed]} on {job.instances.labels[instance]}"
        )
        raise refusal(list(job.agents)[agent], when, int(failure.cause[first]), packed.models.actions)

    # Saving and going on

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return all progress as named arrays that do not depend on the layout. No batch may be running."""
        self._join()
        segments = self._segments
        rows = [
            (
                each.group,
                each.planned_episodes,
                each.runs.start,
                each.runs.stop,
                each.slowest,
                each.fastest,
                bool(each.state),
            )
            for each in segments
        ]
        arrays = {
            "checkpoints": self.job.checkpoints,
            "segments": np.array(rows, np.int64),
            "backends": np.array([" ".join(sorted(ran)) for ran in self._ran]),
            **self.recorder.of_instances,
            **{f"recorded {name}": array for name, array in self.recorder.arrays.items()},
        }
        for number in range(len(self.job.groups)):
            states = [segment.state for segment in segments if segment.group == number and segment.state]
            for name in states[0] if states else ():
                arrays[f"state {number} {name}"] = np.concatenate([state[name] for state in states])
        return arrays

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Go on from the snapshot of a task with the same runs and options. Its checkpoints may differ."""
        states: list[Fields] = [{} for _ in self.job.groups]
        for key in snapshot:
            if key.startswith("state "):
                _, number, name = key.split(" ", 2)
                states[int(number)][name] = snapshot[key]
        segments, used = [], [0] * len(states)
        for number, planned, start, stop, slowest, fastest, has_state in snapshot["segments"].tolist():
            segment = Segment(number, planned, range(start, stop), slowest, fastest)
            if has_state:
                rows = slice(used[number], used[number] + stop - start)
                segment.state = {name: field[rows] for name, field in states[number].items()}
                used[number] = rows.stop
            segments.append(segment)
        earlier = snapshot["checkpoints"]
        self._check_can_go_on(segments, earlier)

        _, ours, theirs = np.intersect1d(self.job.checkpoints, earlier, return_indices=True)
        for name, array in self.recorder.arrays.items():
            if self.recorder.is_curve(name):
                array[:, :, :, ours] = snapshot[f"recorded {name}"][:, :, :, theirs]
            else:
                array[...] = snapshot[f"recorded {name}"]
        for name, numbers in self.recorder.of_instances.items():
            numbers[:] = snapshot.get(name, np.nan)
        self._ran = [set(names.split()) for names in snapshot["backends"].tolist()]
        self._reset([segment for segment in segments if segment.planned_episodes in self._lengths])

    def _check_can_go_on(self, segments: Sequence[Segment], earlier: np.ndarray) -> None:
        """Refuse a snapshot from which this job's checkpoints cannot all be had."""
        checkpoints, played = self.job.checkpoints, max(segment.fastest for segment in segments)
        if checkpoints[-1] < played:
            raise InputError(f"some runs have played {played:,} episodes already; ask for at least that many")
        if self.job.options.planned_episodes == EACH:
            return
        if (missed := np.setdiff1d(checkpoints[checkpoints <= played], earlier)).size:
            raise InputError(
                f"checkpoint {missed[0]:,} was not recorded, and some runs have played {played:,} episodes already; "
                "add only checkpoints after that"
            )
        if any(0 < segment.slowest < checkpoints[-1] and segment.state is None for segment in segments):
            raise InputError("these runs ended without keeping their state, so they cannot go on")


def threads_for(groups: Sequence[Group], machine: Machine) -> int:
    """Count the threads that these groups can use, and that free memory has batches for."""
    largest = max(group.layout.bytes for group in groups)
    checks.memory("one batch of runs", largest, "use a smaller model, a shorter horizon or fewer recorded arrays")
    useful = max(machine.batches_at_once(_backend_name(group, machine)) for group in groups)
    return min(useful, max(1, memory.free_bytes() // largest))


def _backend_name(group: Group, machine: Machine) -> str:
    """Name the backend that runs a group now, which is not the chosen one if the cards have been given up."""
    return "fused" if group.backend.name == "cuda" and machine.card_failure else group.backend.name


def _to_fields(state: State, packed: Packed, backend: Backend) -> Fields:
    """Name the fields of a batch's state, and give each an axis of runs in place of tiles and lanes."""
    fields = {}
    for path, leaf in jax.tree.leaves_with_path(state):
        if np.ndim(leaf):  # all but the one episode count of exact runs
            name = jax.tree_util.keystr(path)
            array = np.asarray(jax.random.key_data(leaf) if checks.is_key(leaf) else leaf)
            by_lane = np.moveaxis(array, _lane_axis(name, backend), 1)
            fields[name] = by_lane.reshape(packed.lane_runs.size, *by_lane.shape[2:])[packed.run_lanes]
    return fields


def _from_fields(fields: Fields, episode: int, blank: State, packed: Packed, backend: Backend) -> State:
    """Undo `_to_fields`, for any batch of the same runs."""

    def restored(path: Any, leaf: Any) -> Any:
        if not np.ndim(leaf):
            return leaf.dtype.type(episode)
        name = jax.tree_util.keystr(path)
        array = np.ascontiguousarray(np.moveaxis(fields[name][packed.lane_runs], 1, _lane_axis(name, backend)))
        if checks.is_key(leaf):
            return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=jax.random.key_impl(leaf))
        return array.view(leaf.dtype)  # a file forgets types such as bfloat16

    return jax.tree.map_with_path(restored, blank)


def _lane_axis(name: str, backend: Backend) -> int:
    return backend.memory_lane_axis if name.startswith(".runs.memory") else -1

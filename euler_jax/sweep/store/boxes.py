"""Sets of runs, held as ranges so that their size costs nothing."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Spans = tuple[tuple[int, int], ...]  # rising ranges of seeds, each (first, one past the last)


class Box(NamedTuple):
    """Every one of some agents on every one of some instances, both named by their keys, with some seeds."""

    agents: tuple[str, ...]
    instances: tuple[str, ...]
    seeds: Spans

    @property
    def runs(self) -> int:
        return len(self.agents) * len(self.instances) * count(self.seeds)

    @property
    def cells(self) -> Iterator[tuple[str, str]]:
        return itertools.product(self.agents, self.instances)


class Coverage:
    """The runs in any of the boxes added so far."""

    def __init__(self, boxes: Iterable[Box] = ()) -> None:
        self._edges: dict[tuple[str, str], list[int]] = {}
        for box in boxes:
            self.add(box)

    def add(self, box: Box) -> None:
        for cell in box.cells:
            edges = self._edges.setdefault(cell, [])
            for start, stop in box.seeds:
                left, right = bisect.bisect_left(edges, start), bisect.bisect_right(edges, stop)
                edges[left:right] = [start] * (left % 2 == 0) + [stop] * (right % 2 == 0)

    def missing(self, box: Box) -> list[Box]:
        """The runs of a box that are not covered, as few boxes that share no run."""
        instances: dict[tuple[str, Spans], list[str]] = defaultdict(list)
        for agent, instance in box.cells:
            if seeds := without(box.seeds, self._edges.get((agent, instance), ())):
                instances[agent, seeds].append(instance)
        agents: dict[tuple[tuple[str, ...], Spans], list[str]] = defaultdict(list)
        for (agent, seeds), lacking in instances.items():
            agents[tuple(lacking), seeds].append(agent)
        return [Box(tuple(alike), *rest) for rest, alike in agents.items()]

    def shared(self, box: Box) -> int:
        """How many of a box's runs are covered."""
        return box.runs - sum(part.runs for part in self.missing(box))


def without(spans: Spans, edges: Sequence[int]) -> Spans:
    """The seeds outside other spans, given as one rising list: start, stop, start, stop..."""
    kept: list[int] = []
    for start, stop in spans:
        left, right = bisect.bisect_right(edges, start), bisect.bisect_left(edges, stop)
        kept += [start] * (left % 2 == 0) + list(edges[left:right]) + [stop] * (right % 2 == 0)
    return tuple(zip(kept[::2], kept[1::2], strict=True))


def edges_of(spans: Spans) -> list[int]:
    return [edge for span in spans for edge in span]


def count(spans: Spans) -> int:
    return sum(stop - start for start, stop in spans)


def spans_of(rising: NDArray[np.int64]) -> Spans:
    stretches = np.split(rising, np.flatnonzero(np.diff(rising) != 1) + 1)
    return tuple((int(stretch[0]), int(stretch[-1]) + 1) for stretch in stretches)


def seeds_of(spans: Spans) -> NDArray[np.int64]:
    return np.concatenate([start + np.arange(stop - start, dtype=np.int64) for start, stop in spans])


def cut(spans: Spans, size: int) -> Iterator[Spans]:
    """Pieces of `size` seeds, and one of those left over."""
    piece, room = [], size
    for start, stop in spans:
        while start < stop:
            end = min(stop, start + room)
            piece.append((start, end))
            room, start = room - (end - start), end
            if not room:
                yield tuple(piece)
                piece, room = [], size
    if piece:
        yield tuple(piece)

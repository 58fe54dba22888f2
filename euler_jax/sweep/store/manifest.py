"""What a sweep's folder is for: the grid of the last spec that ran in it, as plain data."""

import functools
import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel

from euler_jax.runtime.options import RunOptions
from euler_jax.sweep.store.boxes import Box, Spans, edges_of, without


def key_of(*content: Any) -> str:
    """A name for some content: 96 bits of its hash."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()[:24]


class Member(BaseModel):
    """An agent or an instance. Its key stands for all that its runs depend on; its label is no part of that."""

    label: str
    key: str
    recipe: dict[str, Any]


class AgentMember(Member):
    caveat: str


class InstanceMember(Member):
    """`family` labels the sample of random instances that it belongs to, if any."""

    family: str | None
    states: int
    actions: int
    horizon: int


class Manifest(BaseModel):
    """`key` stands for the settings that all runs in the folder share. Each shard has its own backend."""

    format: Literal["euler_jax sweep"]
    format_version: int
    key: str
    shared: dict[str, Any]
    seeds: Spans
    agents: list[AgentMember]
    instances: list[InstanceMember]

    @property
    def settings(self) -> RunOptions:
        return RunOptions(**self.shared, backend="auto")

    @functools.cached_property
    def agent_index(self) -> dict[str, int]:
        return {agent.key: index for index, agent in enumerate(self.agents)}

    @functools.cached_property
    def instance_index(self) -> dict[str, int]:
        return {instance.key: index for index, instance in enumerate(self.instances)}

    @functools.cached_property
    def box(self) -> Box:
        return Box(tuple(self.agent_index), tuple(self.instance_index), self.seeds)

    @functools.cached_property
    def _seed_edges(self) -> list[int]:
        return edges_of(self.seeds)

    def agent(self, key: str) -> AgentMember:
        return self.agents[self.agent_index[key]]

    def instance(self, key: str) -> InstanceMember:
        return self.instances[self.instance_index[key]]

    def within(self, box: Box) -> Box:
        """The runs of a box that belong to this grid."""
        return Box(
            tuple(key for key in box.agents if key in self.agent_index),
            tuple(key for key in box.instances if key in self.instance_index),
            without(box.seeds, edges_of(without(box.seeds, self._seed_edges))),
        )

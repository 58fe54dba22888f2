"""The kernel's planners for agents that draw models from a posterior before each episode, and plan on those."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from euler_jax.agents import OPSRL, PSRL
from euler_jax.agents.posterior import counts_as_one, last_shapes
from euler_jax.compiler import draws, elementary
from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.graph import Graph, given
from euler_jax.compiler.scope import Scope, inline
from euler_jax.compiler.values import INT, UINT, Value, maximum, minimum, where
from euler_jax.engine.fused.formulas import PAIR, Formulas, Inputs, Table
from euler_jax.engine.fused.general import General
from euler_jax.engine.fused.moments import Successors
from euler_jax.engine.fused.planner import Step
from euler_jax.engine.noise import Use
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import EXACT, Runs, Tile

_Pair = tuple[Index, Index, Index]  # with its layer first
_DRAW_EFFORT = 16  # against one outcome in a backup


class _Sampling(General):
    """A planner that draws several models for each pair: a reward, and probabilities on `columns` successors.

    Draws lie as in `OPSRL.plan`: a row for each pair and sample, and a column for each successor.
    """

    def __init__(self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer], columns: int) -> None:
        super().__init__(code, formulas, tile, runs)
        models = (self._horizon if formulas.per_step else 1, self._states, self._actions, formulas.copies)
        self._probabilities, self._reward = (
            code.scratch(self._floats, *models, columns),
            code.scratch(self._floats, *models),
        )
        self._shapes = code.thread_local(self._floats, columns + 2)  # of a model's successors, and at most two more

    @abstractmethod
    def _draw_models(self, scope: Scope, pair: _Pair) -> None: ...

    def _refresh(self, scope: Scope, episode: Value, everywhere: Value | bool) -> None:
        self._keys = {use: self._fresh_key(episode, use) for use in Use}
        for pair in self.estimates.each_pair():
            self._draw_models(scope, pair)

    def _row(self, pair: _Pair, sample: Index) -> Value:
        return self._code.index(((pair[0] * self._states + pair[1]) * self._actions + pair[2]) * self._samples + sample)

    def _gammas(self, row: Value, count: Index, column: Callable[[Value], Value]) -> draws.Gammas:
        key, shapes = self._keys[Use.PLAN], self._shapes
        return draws.Gammas(self._code, key, shapes.shape[0], count, lambda i: (row, column(i)), shapes.__getitem__)

    def _dirichlet(self, probabilities: Buffer, length: Index, gammas: draws.Gammas) -> None:
        """Normalise the first `length` gamma draws into a Dirichlet draw."""
        code = self._code
        least, total = code.variable(math.inf, self._floats), code.variable(0, self._floats)
        for column in code.loop(length):
            least.value = minimum(least.value, gammas[column].power)
        for column in code.loop(length):
            probabilities[column] = inline(draws.Gamma.times_exp, gammas[column], least.value)
            total.value += probabilities[column]
        for column in code.loop(length):
            probabilities[column] /= total.value

    def _counted(self, pair: _Pair, slot: Index) -> tuple[Value, Value]:
        """Return an outcome's successor, and how often the agent has seen it."""
        successor = self._tables.at_step(pair[0], Buffer.row).successor[*pair[1:], slot]
        return successor, self.estimates.seen(self.estimates.counts.outcomes, pair, slot)

    @property
    def _samples(self) -> int:
        return self._formulas.copies


def _sized(shape: Shape, samples: int, columns: int) -> dict[str, Any]:
    drawn = (shape.horizon if shape.stage_dependent else 1) * shape.states * shape.actions * samples * (columns + 2)
    effort = _DRAW_EFFORT * drawn + shape.horizon * shape.states * shape.actions * samples * columns // 4
    return {
        "per_step": shape.stage_dependent,
        "has_upper": False,
        "copies": samples,
        "scratch": drawn,
        "effort": effort,
    }


class Posterior(_Sampling):
    """PSRL's planner. Its prior is on every state, so its models are dense."""

    reads_all_states = True

    @classmethod
    def formulas(cls, agent: PSRL, shape: Shape) -> Formulas:
        def outputs() -> dict[str, Any]:
            inputs = Inputs(agent, shape, EXACT)
            pair, drawn = inputs.pair(), (given(name, EXACT.floats) for name in ("normal", "gamma"))
            prior, precision = inputs.agent._shapes(pair, inputs.setting)
            reward = inputs.agent._reward(pair, *drawn)
            return inputs.floats(prior=prior, precision=precision, reward=reward, floor=-math.inf, cap=math.inf)

        return Formulas(Graph.of(outputs), shape, planner=cls, **_sized(shape, 1, shape.states + shape.known_end))

    def __init__(self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer]) -> None:
        super().__init__(code, formulas, tile, runs, tile.tables.gaps.shape[1] + bool(tile.tables.end_value))

    def _draw_models(self, scope: Scope, pair: _Pair) -> None:
        code, shapes, states, row = self._code, self._shapes, self._states, self._row(pair, 0)
        scope = scope.given(**dict(zip(PAIR, self.estimates.estimate(pair), strict=True))).hoisted()
        for column in code.loop(*shapes.shape):
            shapes[column] = 0
        for slot in code.loop(self.estimates.length(pair[0], pair[1:])):
            successor, count = self._counted(pair, slot)
            shapes[successor] += count.astype(self._floats)
        for column in code.loop(states):
            shapes[column] += scope["prior"]
        columns = self._probabilities.shape[-1]
        shapes[columns] = scope["precision"]
        gammas = self._gammas(row, columns + 1, lambda index: index)
        self._dirichlet(self._probabilities.part(*pair, 0), columns, gammas)
        word, _ = draws.threefry(self._keys[Use.UPDATE], row.astype(UINT), code.constant(0, UINT))  # a key to spare
        precision = gammas[columns].factor
        self._reward[*pair, 0] = scope.given(normal=inline(elementary.normal_quantile, word), gamma=precision)["reward"]

    def _backup(self, step: Step, successors: Successors) -> dict[str, Value]:
        place = self.estimates.layer(step.t), *successors.pair
        probabilities, after = self._probabilities.part(*place, 0), step.following
        later = self._code.total(
            probabilities.shape[0], lambda s: probabilities[s] * self._rows.load(after, s).upper, self._floats
        )
        return self._upper_only(self._reward[*place, 0] + later, successors)


class OptimisticPosterior(_Sampling):
    """OPSRL's planner. Column 0 is the prior's extra state, and the other columns are the pair's outcome list."""

    @classmethod
    def formulas(cls, agent: OPSRL, shape: Shape) -> Formulas:
        def outputs() -> dict[str, Any]:
            inputs = Inputs(agent, shape, EXACT)
            return inputs.floats(prior=inputs.agent.prior_visits, floor=-math.inf, cap=inputs.setting.value_range)

        ones = Table("ones", INT, (shape.horizon if shape.stage_dependent else 1, shape.states, shape.actions))
        sizes = _sized(shape, agent.samples, shape.widest + 1)
        return Formulas(Graph.of(outputs), shape, planner=cls, memory=(ones,), reads_path=True, **sizes)

    def __init__(self, code: Code, formulas: Formulas, tile: Tile[Buffer], runs: Runs[Buffer]) -> None:
        super().__init__(code, formulas, tile, runs, formulas.shape.widest + 1)
        self._columns = code.thread_local(INT, *self._shapes.shape)

    def _draw_models(self, scope: Scope, pair: _Pair) -> None:
        code, length = self._code, self.estimates.length(pair[0], pair[1:])
        visits = code.total(length, lambda slot: self._counted(pair, slot)[1], INT)
        prior, *odds = inline(last_shapes, scope["prior"], visits, self._memory["ones"][pair])
        self._shapes[0], self._columns[0] = prior, self._states + 1
        for slot in code.loop(length):
            self._columns[slot + 1], self._shapes[slot + 1] = self._merged(pair, slot, length)
        for half in (0, 1):
            self._columns[length + 1 + half], self._shapes[length + 1 + half] = self._states + 2 + half, odds[half]
        for sample in code.loop(self._samples):
            gammas = self._gammas(self._row(pair, sample), length + 3, self._columns.__getitem__)
            self._dirichlet(self._probabilities.part(*pair, sample), length + 1, gammas)
            self._reward[*pair, sample] = inline(draws.beta, gammas[length + 1], gammas[length + 2])

    def _merged(self, pair: _Pair, slot: Value, length: Value) -> tuple[Value, Value]:
        """Return an outcome's successor and count. Of outcomes that share a successor, the first has all the count."""
        (successor, _), count = self._counted(pair, slot), self._code.variable(0, INT)
        repeats = self._code.variable(False, bool)
        for other in self._code.loop(length):
            same, seen = self._counted(pair, other)
            count.value += where(same == successor, seen, 0)
            repeats.value |= (same == successor) & (other < slot)
        return successor, where(repeats.value, 0, count.value).astype(self._floats)

    def _backup(self, step: Step, successors: Successors) -> dict[str, Value]:
        code, best = self._code, self._code.variable(-math.inf, self._floats)
        place = self.estimates.layer(step.t), *successors.pair
        slots, ideal = successors.slots, step.steps_left - 1
        length = self.estimates.length(successors.step, successors.pair)
        for sample in code.loop(self._samples):
            probabilities = self._probabilities.part(*place, sample)

            def term(slot: Index, probabilities: Buffer = probabilities) -> Value:
                return where(slot < length, probabilities[slot + 1], 0) * successors.row(slot).upper

            later = probabilities[0] * ideal + code.total(slots, term, self._floats)
            best.value = maximum(best.value, self._reward[*place, sample] + later)
        return self._upper_only(best.value, successors)

    def learn(self, episode: Value) -> None:
        code, key = self._code, self._fresh_key(episode, Use.UPDATE)
        with code.single_thread():
            for step in code.loop(self._horizon):
                state, action = self._path[step, 0], self._path[step, 1]
                won = inline(counts_as_one, self._rewards[step], key, step) & self._taken(step, state)
                self._memory["ones"][self.estimates.layer(step), state, action] += won.astype(np.int32)

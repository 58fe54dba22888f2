"""Playing one episode in the true model, on the same random numbers as the JAX engine."""

from typing import Any

from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, UINT, Value
from euler_jax.engine import noise, rules
from euler_jax.engine.fused.backward import Planner, key_of
from euler_jax.engine.noise import Stream


def draw(code: Code, tile: Any, planner: Planner, episode: Value) -> list[Buffer]:
    """An episode's random numbers: for moves, for rewards and, if the policy is random, for actions."""
    horizon, is_random = tile.tables.gaps.shape[0], len(planner.policy.shape) == 3
    key = key_of(tile, Stream.ENVIRONMENT)
    drawn = moves, coins, *choices = [code.scratch(UINT, horizon + 1) for _ in range(2 + is_random)]
    for step in code.across(horizon + 1):
        moves[step], coin = noise.draws(key, episode, step)
        coins[step] = inline(tile.tables.law.draw, coin, key, episode, horizon + 1 + step)
        for table in choices:
            table[step] = noise.draws(key_of(tile, Stream.ACTIONS), episode, step)[0]
    return drawn


def play(code: Code, tile: Any, planner: Planner, episode: Value, drawn: list[Buffer]) -> Value:
    """Count an episode of the planner's policy, and give its first state.

    Lanes step one by one, since each looks up its own entries.
    """
    tables, (moves, coins, *choices) = tile.tables, drawn
    horizon, slots, here = tables.gaps.shape[0], tables.successor.shape[-1], code.private(INT)
    here.value = start = _first_state(code, tables, episode, moves[horizon])
    for step in code.loop(horizon):
        tables = tile.tables.at_step(step, Buffer.row)
        for lane in code.loop(code.lanes):
            state, policy = here.lane(lane).value, planner.policy.lane(lane)
            action = _sample(policy, (step, state), choices[0].lane(lane)[step]) if choices else policy[step, state]
            slot = _passed(tables.threshold.lane(lane), (state, action), slots - 1, moves.lane(lane)[step])
            parameter = tables.parameter and tables.parameter.lane(lane)[state, action, slot]
            tallies = () if parameter is None else inline(tables.law.tally, coins.lane(lane)[step], parameter)
            planner.observe(step, (state, action, slot), tallies, lane)
            here.lane(lane).value = tables.successor.lane(lane)[state, action, slot]
    return start


def _first_state(code: Code, tables: Any, episode: Value, draw: Value) -> Value:
    if tables.sequence is None:
        return _passed(tables.start_threshold, (), tables.start.shape[0] - 1, draw)
    return tables.sequence[(episode - 1) % tables.sequence_length.value]


def _passed(thresholds: Buffer, row: tuple[Index, ...], count: int, draw: Value) -> Value:
    passed = thresholds.code.variable(0, INT, width=draw.width)
    for option in thresholds.code.each(count):
        passed.value += (draw >= thresholds[*row, option]).astype(INT)
    return passed.value


def _sample(policy: Buffer, place: tuple[Value, Value], draw: Value) -> Value:
    code, actions = policy.code, policy.shape[-1]
    total, cumulative = (code.variable(0, policy.dtype, width=1) for _ in range(2))
    chosen = code.variable(0, INT, width=1)
    for action in code.each(actions):
        total.value += policy[*place, action]
    for action in code.each(actions - 1):
        cumulative.value += policy[*place, action]
        chosen.value += (draw >= inline(rules.threshold, cumulative.value, total.value)).astype(INT)
    return chosen.value

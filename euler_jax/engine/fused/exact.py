"""The kernel of the exact mode: plan, score, play and count, one episode at a time."""

from typing import Generic, NamedTuple

from euler_jax.agents.base import Leaf
from euler_jax.compiler.code import Buffer, Code, Index
from euler_jax.compiler.scope import inline
from euler_jax.compiler.values import INT, UINT, Value
from euler_jax.engine import noise, rules
from euler_jax.engine.fused.formulas import Formulas
from euler_jax.engine.fused.planner import Planner, key_of
from euler_jax.engine.fused.recording import Played, is_running, judge_plan, read, record_episodes
from euler_jax.engine.noise import Stream
from euler_jax.engine.state import Reading, Runs, Tile
from euler_jax.engine.tables import Tables


class Limits(NamedTuple, Generic[Leaf]):
    """How far a call goes.

    Attributes:
        stops: The episode counts at which to read. An exact call's begin with the episodes already played, and the host
            has cut them to its budget. A leaping call's end with a copy of the last.
        readings: The number of readings. A kernel never uses the length of `stops` or of the readings' arrays.
        budget: The most plans that a leaping call makes.
    """

    stops: Leaf
    readings: Leaf
    budget: Leaf | None


class KernelOutputs(NamedTuple, Generic[Leaf]):
    """What a kernel writes: the parts of a `State`, and a `Reading` with a row for each stop.

    On the host they hold arrays, and in a kernel a `Buffer` for each. The host counts the episodes of exact runs.
    """

    episode: Leaf | None
    runs: Runs[Leaf]
    plans: Leaf | None
    readings: Reading[Leaf]


class _Draws(NamedTuple):
    """An episode's random numbers, by step. The last of `moves` picks the first state."""

    moves: Buffer
    rewards: Buffer
    actions: Buffer | None


def advance(
    code: Code, formulas: Formulas, tile: Tile[Buffer], limits: Limits[Buffer], outputs: KernelOutputs[Buffer]
) -> None:
    """Play to each of the stops in turn, and read the runs at each."""
    runs, stops = outputs.runs, limits.stops
    hot_buffers = {name: getattr(runs, name) for name in ("counts", "totals", "first", "failure")}
    with code.cached_locally(hot_buffers) as local:
        runs = runs._replace(**local)
        planner = (formulas.planner or Planner)(code, formulas, tile, runs)
        with code.when(stops[0] == 0):
            planner.start()
        for row in code.loop(limits.readings.value):
            stop = stops[row + 1]
            for played in code.loop(stop, start=stops[row]):
                with code.worthwhile_when(is_running(runs)):
                    _play_episode(code, tile, runs, planner, played + 1, played + 1 == stop)
            with code.single_thread():
                read(planner, runs, outputs.readings, row, stop, None)


def _play_episode(
    code: Code, tile: Tile[Buffer], runs: Runs[Buffer], planner: Planner, episode: Value, at_checkpoint: Value
) -> None:
    """Write the body of Algorithm 1's outer loop."""
    running = is_running(runs)
    largest_violation = planner.plan_and_score(episode, running, at_checkpoint)
    draws = _draw(code, tile, planner, episode)
    with code.single_thread():
        violation = largest_violation()
        playing = judge_plan(planner, runs, episode, violation, running)
        regret = planner.regret[_rollout(code, planner, episode, draws, playing)]
        played = Played(episode, code.index(1), regret, lambda epsilon: (regret > epsilon).astype(INT))
        record_episodes(planner, runs, played, violation, playing)
    planner.learn(episode)


def _draw(code: Code, tile: Tile[Buffer], planner: Planner, episode: Value) -> _Draws:
    """Draw the same random numbers for an episode as the JAX backend does."""
    horizon, key = planner.policy.shape[0], key_of(tile, Stream.ENVIRONMENT)
    moves, rewards = code.scratch(UINT, horizon + 1), code.scratch(UINT, horizon + 1)
    actions = code.scratch(UINT, horizon + 1) if len(planner.policy.shape) == 3 else None
    for step in code.parallel_for(horizon + 1):
        moves[step], coin = noise.draws(key, episode, step)
        rewards[step] = inline(tile.tables.law.draw, coin, key, episode, horizon + 1 + step)
        if actions:
            actions[step] = noise.draws(key_of(tile, Stream.ACTIONS), episode, step)[0]
    return _Draws(moves, rewards, actions)


def _rollout(code: Code, planner: Planner, episode: Value, draws: _Draws, playing: Value | bool) -> Value:
    """Play and count one episode of the planner's policy, and return its first state.

    Lanes step one by one, since each looks up its own entries.
    """
    horizon, here, times = planner.policy.shape[0], code.thread_local(INT), code.thread_local(INT)
    here.value = start = _first_state(planner.tables, episode, draws.moves[horizon])
    if isinstance(playing, Value):
        times.value = playing.astype(INT)
    for step in code.loop(horizon):
        tables = planner.tables.at_step(step, Buffer.row)
        for lane in code.loop(code.lanes):
            state, policy = here.lane(lane).value, planner.policy.lane(lane)
            if draws.actions:
                action = _sample_action(policy, (step, state), draws.actions.lane(lane)[step])
            else:
                action = policy[step, state]
            thresholds = planner.lists.slots((state, action)) - 1
            slot = _count_passed(tables.threshold.lane(lane), (state, action), thresholds, draws.moves.lane(lane)[step])
            outcome, tallies = (state, action, slot), ()
            if tables.parameter:
                tallies = inline(tables.law.tally, draws.rewards.lane(lane)[step], tables.parameter.lane(lane)[outcome])
            planner.observe(step, outcome, tallies, lane, times.lane(lane).value if isinstance(playing, Value) else 1)
            here.lane(lane).value = tables.successor.lane(lane)[outcome]
    return start


def _first_state(tables: Tables[Buffer], episode: Value, draw: Value) -> Value:
    if tables.sequence and tables.sequence_length:
        return tables.sequence[(episode - 1) % tables.sequence_length.value]
    return _count_passed(tables.start_threshold, (), tables.start.shape[0] - 1, draw)


def _count_passed(thresholds: Buffer, row: tuple[Index, ...], count: Index, draw: Value) -> Value:
    """Count how many of a row's first thresholds a draw reaches, which is the option that it picks."""
    passed = thresholds.code.variable(0, INT, width=draw.width)
    for option in thresholds.code.unrolled(count):
        passed.value += (draw >= thresholds[*row, option]).astype(INT)
    return passed.value


def _sample_action(policy: Buffer, place: tuple[Value, Value], draw: Value) -> Value:
    code, actions = policy.code, policy.shape[-1]
    total, cumulative = (code.variable(0, policy.dtype, width=1) for _ in range(2))
    chosen = code.variable(0, INT, width=1)
    for action in code.unrolled(actions):
        total.value += policy[*place, action]
    for action in code.unrolled(actions - 1):
        cumulative.value += policy[*place, action]
        chosen.value += (draw >= inline(rules.threshold, cumulative.value, total.value)).astype(INT)
    return chosen.value

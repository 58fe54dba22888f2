"""The kernel skips unreachable states, the padding of long outcome lists and runs that have stopped.

None of that may change a number, so each test compares with a run in which nothing is skipped.
"""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.engine import shapes

simulate = functools.partial(ej.simulate, backend="fused", progress=False)
EULER = agents.Euler(bonus_scale=0.01)
CURVES = ["regret", "upper", "lower"]


def bold(name):
    """Return the agent with a bonus so small that its plan soon depends on what it has seen."""
    return agents.make(name, **({"bonus_scale": 0.01} if "bonus_scale" in agents.make(name).options else {}))


def every_kernel_agent(*quick):
    names = [name for name in agents.names() if name != "policy_gradient"]
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def sparse(seed=0):
    """Episodes start in state 0, from which the first steps reach few states."""
    return ej.envs.garnet(12, 2, 2, 4, reward_noise="bernoulli", seed=seed)


@pytest.mark.parametrize("name", every_kernel_agent("euler"))
def test_planning_only_reachable_states_changes_no_run(name):
    """Each lane has a model of its own, so a state is reachable in some lanes and not in others."""
    mdps = [sparse(seed) for seed in range(16)]
    assert np.isnan(ej.hardness(mdps[0]).reachable.gaps).mean() > 0.4
    skipping, full = (simulate(bold(name), mdps, 200, 1, check_bounds=rule) for rule in ("reachable", "everywhere"))
    for curve in CURVES:
        assert_array_equal(skipping[curve], full[curve])


@pytest.mark.parametrize("name", ["euler", pytest.param("monotone_ucbvi", marks=pytest.mark.slow)])
def test_a_recorded_plan_covers_the_states_that_cannot_be_reached(name):
    record = ["upper_values", "lower_values", "policy"]
    job = functools.partial(simulate, bold(name), sparse(), 200, 16, checkpoints=[50, 200], record=record)
    skipping, full = job(), job(check_bounds="everywhere")
    for variable in record:
        assert_array_equal(skipping[variable], full[variable])


def test_bounds_are_checked_where_asked():
    """State 2 is never reached, and pays 1. An agent that values every state at 0.5 a step is wrong only there."""

    class Flat(agents.CountAgent):
        has_lower = False

        def prepare(self, pair, setting):
            return pair

        def backup(self, prepared, following):
            return agents.Bracket.up_to(0.5 * following.steps_left + 0 * prepared.visits)

    mdp = ej.MDP.from_arrays(np.eye(3)[[1, 0, 2]][:, None], [[0.25], [0.25], [1.0]], horizon=2)
    assert simulate(Flat(), mdp, 5, 1)["violations"].max() == 0
    everywhere = simulate(Flat(), mdp, 5, 1, check_bounds="everywhere")
    assert (everywhere["violations"].max(), everywhere["worst_violation"].item()) == (5, 1)


def hub(**options):
    """A ring of 24 states, one of whose pairs leads anywhere and pays by the successor."""
    rng, states = np.random.default_rng(0), np.arange(24)
    P, R = np.zeros((24, 2, 24)), np.repeat(rng.random((24, 2, 1)), 24, axis=2)
    P[states, 0, (states + 1) % 24] = 1
    P[states, 1, states], P[states, 1, states - 1] = 0.3, 0.7
    P[1, 0], R[1, 0] = rng.dirichlet(np.full(24, 5)), rng.random(24)
    return ej.MDP.from_arrays(P, R, horizon=5, **options)


def assert_ragged_equals_padded(monkeypatch, agent, mdp, episodes, **options):
    assert shapes.Shape.of(mdp).rows
    options["record"] = ["transitions", "mean_reward", "reward_variance", "regret_by_pair"]
    ragged = simulate(agent, mdp, episodes, 16, **options)
    monkeypatch.setattr(shapes, "_RAGGED_LENGTH", 10**9)
    assert not shapes.Shape.of(mdp).rows
    padded = simulate(agent, mdp, episodes, 16, **options)
    assert (ragged["transitions"].isel(episode=-1, state=1, action=0) > 0).sum("next_state").max() > 8
    for name in ragged:
        assert_allclose(ragged[name], padded[name], rtol=1e-12, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("name", every_kernel_agent("euler"))
def test_ragged_lists_give_the_runs_of_padded_ones(monkeypatch, name):
    assert_ragged_equals_padded(monkeypatch, bold(name), hub(reward_noise="gaussian", reward_sd=0.1), 600)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["euler", "ubev", "epsilon_greedy"])
def test_ragged_lists_give_the_leaps_of_padded_ones(monkeypatch, name):
    assert_ragged_equals_padded(monkeypatch, bold(name), hub(), 10**6, leap=0.3)


def test_a_stopped_run_is_the_unstopped_run_until_its_rule_is_met():
    mdp, episodes = ej.envs.chain(states=3), 400
    job = functools.partial(simulate, EULER, mdp, episodes, 16, checkpoints=range(1, episodes + 1), record="visits")
    free = job().squeeze(["agent", "instance"])
    width = (free["upper"] - free["lower"]).values
    accuracy = np.median(width.min(axis=1)) * (1 + 1e-4)  # about half of the runs reach it
    stopped = job(stop_at=accuracy).squeeze(["agent", "instance"])
    played = np.where((width <= accuracy).any(axis=1), (width <= accuracy).argmax(axis=1), np.inf)
    assert 0 < np.isinf(played).sum() < 16
    assert_array_equal(stopped["stopped_at"], played)

    index = np.arange(episodes)
    last_played = xr.DataArray(np.minimum(index, played[:, None] - 1).astype(int), dims=("seed", "k"))
    last_planned = xr.DataArray(np.minimum(index, played[:, None]).astype(int), dims=("seed", "k"))
    for name, last in {"regret": last_played, "visits": last_played, "upper": last_planned}.items():
        assert_array_equal(stopped[name], free[name].isel(episode=last))


def test_outcomes_with_one_successor_count_as_one_successor():
    """Action 0 reaches state 1 with either of two rewards, or state 0: three outcomes, and two successors."""

    class Counting(agents.CountAgent):
        has_lower = has_upper = False

        def prepare(self, pair, setting):
            return pair

        def backup(self, prepared, following):
            return agents.Bracket.up_to(prepared.visits * 0)

        def report(self, prepared, following):
            return {"seen": following.extras.over_successors(lambda p_hat, upper, lower: jnp.ones_like(p_hat))}

    outcomes = [(0.25, 1, 0.0), (0.25, 1, 1.0), (0.5, 0, 0.0)]
    table = type("World", (), {"P": {0: {0: outcomes}, 1: {0: [(1.0, 0, 0.0)]}}})()
    mdp = ej.MDP.from_gymnasium(table, horizon=2, start=0)
    seen = simulate(Counting(), mdp, 100, 1, checkpoints=[100], record="reports")["report_seen"]
    assert_array_equal(seen.squeeze(), [[2, 1], [2, 1]])


def test_an_infinite_value_outside_the_start_does_not_spoil_the_certificate():
    """Episodes start in state 0 and stay there. State 1 is never visited, so its carried 1 / n is infinite."""

    class Reciprocal(agents.CountAgent):
        def prepare(self, pair, setting):
            return pair

        def backup(self, prepared, following):
            return agents.Backup(agents.Bracket.up_to(prepared.mean_reward), carried={"error": 1 / prepared.visits})

        def certificate(self, bounds, carried, setting):
            return carried["error"]

    mdp = ej.MDP.from_arrays(np.eye(2)[:, None], [[0.5], [0.5]], horizon=1, start=0)
    result = simulate(Reciprocal(), mdp, 5, 1, checkpoints=[5], record="certificate", check_bounds="everywhere")
    assert result["certificate"].item() == 1 / 4

"""The two public checks pass what is sound, and name the fault in what is not."""

import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import euler_jax as ej
from euler_jax.agents import Bernstein, Bracket, Constants, Hoeffding, Proposal, StrictBernstein
from euler_jax.contracts import check_agent, check_interval
from tests.models import Fixed, Simple, small

CALLS = itertools.count()


class Counting(Simple):
    def prepare(self, pair, setting):
        return pair.mean_reward + next(CALLS), pair.visits


class Gambling(Fixed):
    def plan(self, memory, setting, key):
        return Proposal(jnp.asarray(np.random.default_rng(next(CALLS)).integers(2, size=(3, 5))))


class CallingBack(Fixed):
    def plan(self, memory, setting, key):
        return Proposal(jax.pure_callback(lambda: np.zeros((3, 5), np.int32), jax.ShapeDtypeStruct((3, 5), jnp.int32)))


class Growing(Fixed):
    def start(self, setting):
        return jnp.zeros(1)

    def update(self, memory, episode, setting):
        return jnp.append(memory, episode.rewards)


class Careless(Simple):
    def backup(self, prepared, following):
        reward, bonus = prepared
        return Bracket(reward - 0 * bonus, reward + bonus)


class Peeking(Simple):
    def prepare(self, pair, setting):
        return pair.mean_reward, 1 / (1 + pair.visits.mean(axis=-1, keepdims=True))


class Measuring(Simple):
    def prepare(self, pair, setting):
        return pair.mean_reward, 1 / (pair.visits + pair.visits.shape[-1])


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (ej.agents.Euler, "it must be a CountAgent or a GeneralAgent"),
        (Fixed(table=small()), "option table is an MDP"),
        (Counting(), "counting is not pure"),
        (Gambling(table=()), "gambling is not pure"),
        (CallingBack(table=()), "calling_back is not pure"),
        (Growing(table=()), r"turned a memory of float32\(1,\) into float32\(4,\)"),
        (Fixed.playing(np.zeros((3, 4), int)), r"proposed policy of shape \(3, 4\); it must be \(3, 5\)"),
        pytest.param(Fixed.playing(np.full((3, 5, 2), 0.4)), "probabilities that sum to 1", marks=pytest.mark.slow),
        pytest.param(Fixed.playing(np.full((3, 5), 2)), "give actions from 0 to 1", marks=pytest.mark.slow),
        (Careless(), "lower bound was NaN"),
        pytest.param(Peeking(), "changed with the runs beside it", marks=pytest.mark.slow),
        pytest.param(Measuring(), "planned otherwise from the same episodes", marks=pytest.mark.slow),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_faulty_agent_is_refused_with_its_fault(agent, message):
    with pytest.raises(ej.InputError, match=message):
        check_agent(agent)


@pytest.mark.slow
def test_the_report_says_what_was_checked_and_that_valid_bounds_held(capsys):
    check_agent(ej.agents.BPIUCBVI())
    report = capsys.readouterr().out
    assert all(word in report for word in ("shapes", "purity", "batching", "no sight of the model", "can leap"))
    assert "throughout 64 of 64 runs" in report and "failed" not in report


class Hopeless(Simple):
    """Claims that every value is 0, though some rewards are positive."""

    has_lower = False

    def limits(self, steps_left, setting):
        return 0, 0


def test_the_report_says_how_often_a_false_bound_failed(capsys):
    check_agent(Hopeless())
    report = capsys.readouterr().out
    assert "throughout 0 of 64 runs" in report and "failed in 100% of all episodes" in report
    assert "upper bound at the start never moved from 0" in report and "lower bound" not in report


class Altered(StrictBernstein):
    """Each factor is on one part of a sound interval."""

    factors: tuple

    def leading(self, variance, log, horizon):
        return self.factors[0] * super().leading(variance, log, horizon)

    def constants(self, log, horizon):
        return Constants(*np.multiply(self.factors[1:], super().constants(log, horizon)))


def failures(interval, **options):
    try:
        check_interval(interval, **options)
    except ej.InputError as error:
        return list(map(int, re.findall(r"equation (\d+)", str(error))))
    return []


@pytest.mark.parametrize(
    ("interval", "equations"),
    [
        (StrictBernstein(), []),
        (Altered(factors=(0.7, 1, 1, 1)), [41]),
        (Altered(factors=(1, 0.9, 1, 1)), [42]),
        (Altered(factors=(1, 1, 0.9, 1)), [43]),
        (Hoeffding(), [44]),
        (Bernstein(), [45]),  # with p = 3 / n nothing is seen one time in twenty, and g is off by sqrt(3) B_p / sqrt(n)
        (Altered(factors=(np.nan, 1, 1, 1)), [41, 43, 44, 45]),
    ],
    ids=str,
)
def test_an_interval_fails_just_the_equations_that_it_breaks(interval, equations):
    assert failures(interval) == equations


def test_check_interval_uses_its_horizon_and_logarithm():
    class ForOneSetting(StrictBernstein):
        def constants(self, log, horizon):
            return super().constants(15.0, 10)

    assert failures(ForOneSetting()) == []
    assert failures(ForOneSetting(), horizon=12) == [42]
    assert failures(ForOneSetting(), log=16) == [42, 43]
    with pytest.raises(ej.InputError, match="it must be an Interval"):
        check_interval("bernstein")


@pytest.mark.slow
def test_the_manuals_agent_keeps_the_contract_and_learns():
    page, names = (Path(__file__).parents[2] / "docs" / "own-agent.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    regret = names["result"]["regret"].sel(agent="variance_ucb").mean("seed").squeeze()
    assert regret.sel(episode=10_000) < 4 * regret.sel(episode=1000)
    assert names["leapt"].attrs["backend"] == "fused" and not names["leapt"]["violations"].any()
    assert np.isfinite(names["stopped"]["stopped_at"]).all()

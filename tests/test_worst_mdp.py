import re

import numpy as np
import pytest
import xarray as xr
from scipy.special import expit

import euler_jax as ej
from euler_jax.analysis import worst
from euler_jax.analysis.worst import Evolution
from euler_jax.analysis.worst_family import every_table
from euler_jax.engine.shapes import Shape

EULER = ej.agents.Euler()
BRIEF = {"episodes": 1000, "generations": 3, "population": 4, "seeds": 8, "progress": False}
SMALL = {"states": 1, "actions": 2, "horizon": 1, **BRIEF}


def bandit(worse, **options):
    return ej.MDP.from_arrays(np.ones((1, 2, 1)), [[worse, 1.0]], 1, reward_noise="bernoulli", **options)


def peaked(vector):
    """Its gap is largest, at 1/2, where the vector is [1.5]."""
    return bandit(1 - 0.5 / (1 + (vector[0] - 1.5) ** 2))


@pytest.fixture
def calls(monkeypatch):
    """The seeds and the tolerance of each simulation."""
    made = []

    def simulate(agents, mdps, episodes, seeds, **options):
        made.append((set(seeds), options["leap"]))
        return ej.simulate(agents, mdps, episodes, seeds, **options)

    simulate.__wrapped__ = ej.simulate
    monkeypatch.setattr(worst, "simulate", simulate)
    return made


def test_the_search_finds_the_known_worst_model_of_an_agent_that_plays_at_random():
    """It loses half the gap in each episode."""
    options = BRIEF | {"generations": 15, "population": 8}
    found = ej.worst_mdp(ej.agents.EpsilonGreedy(epsilon=1), family=peaked, parameters=1, **options)
    assert found.vector == pytest.approx([1.5], abs=0.05) and found.history.shape == (15,)
    assert type(found.regret) is float and found.regret == found.score == pytest.approx(250, rel=2e-3)
    assert found.rival_regret is None


def test_the_answer_is_what_simulate_gives_for_the_saved_model_on_unused_seeds(calls, tmp_path):
    rival = ej.agents.Euler(bonus_scale=0.1)
    found = ej.worst_mdp(EULER, against=rival, search_seeds=2, planned_episodes=5000, **SMALL)
    found.mdp.to_file(tmp_path / "found.csv")
    again = ej.simulate(
        [EULER, rival], ej.MDP.from_file(tmp_path / "found.csv"), 1000, 8, leap=0.01, planned_episodes=5000
    )
    own, other = again["regret"].values[:, 0, :, -1]
    assert (found.regret, found.rival_regret, found.score) == pytest.approx(
        (own.mean(), other.mean(), (own - other).mean())
    )
    errors = found.regret_error, found.rival_regret_error, found.score_error
    assert errors == pytest.approx([np.std(each, ddof=1) / 8**0.5 for each in (own, other, own - other)])
    seeds, leaps = zip(*calls, strict=True)
    assert leaps == (0.1, 0.1, 0.1, 0.01, 0.01) and len(set().union(*seeds)) == sum(map(len, seeds)) == 3 * 2 + 32 + 8


def test_against_maximises_the_difference_and_not_the_regret():
    """The rival plays at random and always loses more, so the best that a search can do is to close the gap."""
    options = BRIEF | {"generations": 10, "population": 8, "family": lambda x: bandit(expit(x[0])), "parameters": 1}
    found = ej.worst_mdp(ej.agents.EpsilonGreedy(epsilon=0.5), against=ej.agents.EpsilonGreedy(epsilon=1), **options)
    assert found.vector[0] > 4 and abs(found.score) < 5


def test_a_score_takes_the_place_of_regret_and_may_read_a_record():
    def near_a_third(result):
        return (
            -abs(result["mean_reward"].isel(state=0, action=0) - 1 / 3).transpose().isel(instance=slice(None, None, -1))
        )

    options = BRIEF | {"generations": 10, "population": 8, "family": lambda x: bandit(expit(x[0])), "parameters": 1}
    found = ej.worst_mdp(ej.agents.EpsilonGreedy(epsilon=1), score=near_a_third, record="mean_reward", **options)
    assert expit(found.vector[0]) == pytest.approx(1 / 3, abs=0.03)
    assert -0.05 < found.score < 0 and found.regret == pytest.approx(1000 / 3, abs=15)


def test_a_seed_repeats_its_search_and_leaves_no_trace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = np.random.get_state()
    first, again, other = (ej.worst_mdp(EULER, seed=seed, **SMALL) for seed in (0, 0, 1))
    np.testing.assert_equal(np.random.get_state(), before)
    assert first.mdp.fingerprint == again.mdp.fingerprint != other.mdp.fingerprint and first.regret == again.regret
    assert not list(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("parameters", "generations"), [(1, 300), (300, 6)])
def test_the_optimiser_stays_finite_and_private_where_the_score_never_stops_rising(parameters, generations):
    before, evolution = np.random.get_state(), Evolution(parameters, 4, 0)
    for _ in range(generations):
        vectors = evolution.ask()
        assert vectors.shape == (4, parameters) and np.abs(vectors).max() <= 100
        evolution.tell(vectors[:, 0])
    np.testing.assert_equal(np.random.get_state(), before)


def test_extreme_vectors_keep_the_shape_of_the_default_family():
    extreme = every_table(np.tile([1000.0, -1000, 0, 1000], 6), states=3, actions=2, horizon=8)
    assert Shape.of(extreme).outcomes == 3
    np.testing.assert_allclose(extreme.to_arrays()[0], np.broadcast_to([1, 0, 0], (3, 2, 3)), atol=1e-8)


def test_an_agent_that_cannot_leap_is_searched_exactly():
    agent = ej.agents.Euler(tie_break="random")
    with pytest.raises(ej.InputError, match=r"cannot leap.*leap=None"):
        ej.worst_mdp(agent, **SMALL)
    found = ej.worst_mdp(agent, leap=None, **SMALL)
    assert found.regret == pytest.approx(ej.simulate(agent, found.mdp, 1000, 8)["regret"][..., -1].mean().item())


def test_progress_rises_to_one_and_an_interrupt_ends_the_search(calls):
    seen = []
    ej.worst_mdp(EULER, **SMALL | {"progress": lambda now: seen.append(now.fraction)})
    assert seen == sorted(seen) and seen[0] < 0.1 and seen[-2] < seen[-1] == 1

    def interrupt(_):
        raise KeyboardInterrupt

    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        ej.worst_mdp(EULER, **SMALL | {"progress": interrupt})
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"agent": [EULER]}, "must be one agent"),
        ({"against": "ucbvi"}, "against is 'ucbvi'"),
        ({"against": ej.agents.Euler()}, "the agent itself"),
        ({"actions": 1}, "actions is 1"),
        ({"states": 22}, "1,012 parameters, and the search takes at most 1,000"),
        ({"parameters": 3}, "there is no family"),
        ({"family": peaked, "parameters": 1001}, "from 1 to 1,000"),
        ({"family": "fork"}, "must be a function"),
        ({"family": peaked, "horizon": 8}, "horizon is 8, but the family's models have 1"),
        ({"family": lambda x: x}, "it must give an MDP"),
        ({"family": lambda x: bandit(x[0])}, "any vector of 24 real numbers"),
        (
            {"family": lambda x: ej.envs.chain(states=3 + int(x.any()))},
            "changes its shape: it gives states 3 at the zero",
        ),
        ({"score": "regret"}, "score is 'regret'"),
        ({"leap": 0}, "leap is 0"),
        ({"seeds": 1}, "seeds is 1"),
        ({"population": 2}, "population is 2"),
        ({"generation": 2}, "did you mean 'generations'"),
        ({"checkpoints": [5]}, "has no option 'checkpoints'"),
    ],
)
def test_bad_input_is_refused_before_any_run(options, words, calls):
    with pytest.raises(ej.InputError, match=re.escape(words)):
        ej.worst_mdp(**{"agent": EULER, **options})
    assert not calls


@pytest.mark.parametrize(
    ("score", "words"),
    [
        (lambda result: 1.0, "score gave 1.0"),
        (lambda result: result["regret"].mean("seed"), "the dimensions {'instance': 4}"),
        (lambda result: xr.full_like(result["regret"], np.nan), "score[0, 0] is nan"),
    ],
)
def test_a_score_must_be_a_number_for_each_run(score, words):
    with pytest.raises(ej.InputError, match=re.escape(words)):
        ej.worst_mdp(EULER, score=score, **SMALL)

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej


def lucky(members, seeds):
    """Each member's value is itself, but member 2 gets 10 more on the seeds from 4 on."""
    return xr.DataArray([[m + 10.0 * (m == 2 and seed >= 4) for seed in seeds] for m in members], dims=DIMS)


DIMS = ("instance", "seed")


def test_the_luck_that_chose_a_member_is_not_reported():
    worst = ej.stats.worst_case(lucky, [1, 2, 3], seeds=4, trial_seeds=2)
    assert (worst.position, worst.inside) == (1, True)
    assert worst.scores.values.tolist() == [1, 12, 3] and worst.values.values.tolist() == [2] * 4


@pytest.mark.parametrize(("family", "position"), [([5, 3, 1], 0), ([1, 3, 5], 2), ([1], 0)])
def test_a_maximum_at_either_end_is_not_inside(family, position):
    worst = ej.stats.worst_case(lucky, family)
    assert (worst.position, worst.inside) == (position, False)


def test_the_trial_chooses_and_the_measure_reports():
    worst = ej.stats.worst_case(lucky, [3, 1, 5], seeds=2, trial=lambda *given: -lucky(*given))
    assert worst.values.values.tolist() == [1, 1]


def test_the_first_episode_is_worst_on_the_widest_gap():
    """With nothing seen, the first action is played, and it loses the gap."""
    family = [ej.envs.fork(gap=gap) for gap in (0.1, 0.4, 0.2)]
    worst = ej.stats.worst_case(lambda mdps, seeds: ej.simulate(ej.agents.Euler(), mdps, 1, seeds)["regret"], family)
    assert worst.position == 1 and worst.values.values == pytest.approx([0.4] * 32)


@pytest.mark.parametrize(
    ("measure", "family", "message"),
    [
        (lucky, [], "family is"),
        (lucky, ej.envs.fork(), "list its members"),
        (lambda *given: lucky(*given).to_dataset(name="regret"), [1], "one variable"),
        (lambda *given: lucky(*given).expand_dims(agent=2), [1], "one agent"),
        (lambda *given: lucky(*given) * np.nan, [1], "NaN"),
    ],
)
def test_what_cannot_be_ranked_is_refused(measure, family, message):
    with pytest.raises(ej.InputError, match=message):
        ej.stats.worst_case(measure, family)

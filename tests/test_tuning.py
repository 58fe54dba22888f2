import pytest
import xarray as xr

import euler_jax as ej
from euler_jax.agents import Euler
from tests.models import small


def test_the_choice_is_made_on_other_seeds_than_those_reported():
    tuning = ej.tune(Euler(delta=0.1), small(), "bonus_scale", [1, 0.02, 5], episodes=500, seeds=4, tuning_seeds=3)
    assert tuning.agent == Euler(delta=0.1, bonus_scale=0.02)
    xr.testing.assert_identical(tuning.result, ej.simulate(tuning.agent, small(), 500, 4))
    trial = ej.simulate(tuning.agent, small(), 500, [4, 5, 6])
    assert tuning.scores[1] == trial["regret"].sel(episode=500).mean()


@pytest.mark.parametrize(
    ("option", "values", "message"), [("scale", [1], "has no option 'scale'"), ("delta", 0.1, "list the values")]
)
def test_bad_grids_are_named(option, values, message):
    with pytest.raises(ej.InputError, match=message):
        ej.tune(Euler(), small(), option, values, episodes=5)

"""Count-based agents that store estimates or bounds from one episode to the next."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax import agents
from tests.models import Simple, noisy

FIXTURES = Path(__file__).parents[1] / "fixtures" / "storing_learners"
# The first step's upper bounds that both releases gave after the 150 episodes in the files, and after 150 more.
RELEASED = {
    "mvp": [[1.063289, 1.071269, 1.221698], [0.912189, 1.015088, 1.154849]],
    "monotone_ucbvi": [[1.160944, 1.234409, 1.407913], [1.036949, 1.102526, 1.247036]],
    "euler_gp": [[1.087451, 1.15793, 1.342346], [0.9831, 1.049842, 1.194349]],
    "greedy_ucbvi": [[1.706113, 1.654329, 1.830773], [1.338405, 1.332579, 1.592948]],
}


class Storing(Simple):
    refresh_on_doubling: bool = False
    stores: str | None = None
    tie_break: str = "unclipped"


@pytest.mark.parametrize("name", ["mvp", *(pytest.param(name, marks=pytest.mark.slow) for name in list(RELEASED)[1:])])
def test_a_learner_that_a_release_saved_goes_on_as_it_did_there(name, tmp_path):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(3, size=(300, 4)), rng.integers(2, size=(300, 3))
    rewards = rng.random((300, 3)) * (1 + states[:, :-1] + actions) / 4
    lengths = rng.choice([2, 3], 300, p=[0.2, 0.8])
    for version in (1, 2):
        ej.Learner.load(FIXTURES / f"{name}_v{version}.nc").save(tmp_path / "again.nc", overwrite=True)
        learner = ej.Learner.load(tmp_path / "again.nc")
        assert_allclose(learner.plan().upper[0], RELEASED[name][0], atol=2e-6)
        learner.observe(states[150:], actions[150:], rewards[150:], lengths=lengths[150:])
        assert_allclose(learner.plan().upper[0], RELEASED[name][1], atol=2e-6)


@pytest.mark.parametrize("leap", [None, 0.05])
@pytest.mark.parametrize("backend", ["fused", pytest.param("jax", marks=pytest.mark.slow)])
def test_an_agent_that_refreshes_on_doubling_sees_the_last_power_of_two(backend, leap):
    """Three steps an episode visit the one pair. The last step's upper bound is 0.25 + 1 / sqrt(n)."""
    mdp, episodes = ej.MDP.from_arrays([[[1]]], [[0.25]], horizon=3), np.array([2, 3, 4, 43, 44, 1000, 20_000])
    options = {"checkpoints": episodes, "record": "upper_values", "backend": backend, "leap": leap}
    upper = ej.simulate(Storing(refresh_on_doubling=True), mdp, 20_000, 1, **options)["upper_values"].squeeze()
    visits = np.array([2, 4, 8, 64, 128, 2048, 32_768])
    compared = [0, 1, 2, 3, 5, 6] if leap else slice(None)  # a leap may pass 128 with a plan made before it
    assert_allclose(upper[compared, -1], (0.25 + visits**-0.5)[compared], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        Storing(refresh_on_doubling=True, stores="state_values", tie_break="shared"),
        Storing(refresh_on_doubling=True, stores="action_values", per_step=True, tie_break="random"),
    ],
    ids=lambda agent: agent.stores,
)
def test_a_users_stored_bounds_only_tighten_and_are_the_same_on_both_backends(agent):
    options = {"checkpoints": range(1, 101), "record": ["upper_values", "lower_values"], "check_bounds": "everywhere"}
    fused, on_jax = (ej.simulate(agent, noisy(), 100, 4, backend=each, **options) for each in ("fused", "jax"))
    for name in ("regret", "upper_values", "lower_values"):
        assert_allclose(fused[name], on_jax[name], atol=1e-4)
    assert fused["upper_values"].diff("episode").max() == 0 and fused["upper"].min() < 3.5
    assert agent.stores == "action_values" or fused["lower_values"].diff("episode").min() == 0


def test_what_cannot_be_stored_is_refused():
    with pytest.raises(ej.InputError, match="did you mean 'state_values'"):
        Storing(stores="state_value")
    with pytest.raises(ej.InputError, match="cannot have an exploration rate"):
        type("Dithering", (Storing,), {"exploration": 0.1})(stores="action_values")
    with pytest.raises(ej.InputError, match="cannot count per step and pool"):
        type("Lazy", (agents.UCBVI,), {"refresh_on_doubling": True})(bonus="bernstein")
    with pytest.raises(ej.InputError, match="tightest of those of all earlier episodes"):
        ej.simulate(agents.EulerGP(), noisy(), 10, 1, leap=0.01)

"""No input is read as something that it is not."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import euler_jax as ej
from tests.models import Accountant, Simple
from tests.support.faults import bandit

SPEC = {"episodes": 10, "seeds": 1, "agents": [{"name": "euler"}], "envs": [{"name": "chain", "states": 3}]}
MASKED = np.ma.array([1, 2], mask=[False, True])


def run(agent=None, seeds=1, **options):
    return ej.simulate(ej.agents.Euler() if agent is None else agent, bandit(), 10, seeds, **options)


def learner(agent=None, **options):
    return ej.Learner(ej.agents.Euler() if agent is None else agent, 1, 2, 2, 10, **options)


@pytest.mark.parametrize("make", [jax.random.PRNGKey, jax.random.key])
def test_a_key_is_no_seed(make, tmp_path):
    for key in (make(42), jax.random.split(make(42), 3)):
        with pytest.raises(ej.InputError, match=r"seeds is a JAX random key.* seeds=\[42\]"):
            run(seeds=key)
        with pytest.raises(ej.InputError, match="seeds is a JAX random key"):
            ej.sweep.run(SPEC | {"seeds": key}, tmp_path)
    with pytest.raises(ej.InputError, match=r"^seed is"):
        learner(seed=make(42))


@pytest.mark.parametrize(
    "seeds", [iter([7, 3]), np.array([7, 3], np.uint32), jnp.array([7, 3]), range(7, 0, -4), np.ma.array([7, 3])]
)
def test_seeds_may_be_listed_in_any_way(seeds):
    assert run(seeds=seeds)["seed"].values.tolist() == [7, 3]


@pytest.mark.parametrize(
    ("place", "call"),
    [
        (r"seeds\[1\]", lambda: run(seeds=MASKED)),
        (r"checkpoints\[1\]", lambda: run(checkpoints=MASKED)),
        ("bonus_scale", lambda: ej.tune(ej.agents.Euler(), bandit(), "bonus_scale", MASKED, episodes=10)),
        (r"rewards\[1\]", lambda: learner().observe([0, 0, 0], [0, 0], MASKED / 2)),
        (r"actions\[0\]\[1\]", lambda: learner().observe([[0, 0, 0]], [MASKED - 1], [[0, 0]])),
    ],
)
def test_a_masked_entry_is_refused(place, call):
    with pytest.raises(ej.InputError, match=f"^{place} is masked"):
        call()


def test_a_learners_padding_may_be_masked():
    padded = learner()
    padded.observe([[0, 0, 0]], [MASKED], (MASKED / 2)[None], lengths=1)
    assert padded.observed == 1


@pytest.mark.parametrize("transform", [jax.grad, jax.jit, lambda f: lambda x: jax.vmap(f)(jnp.full(2, x))])
@pytest.mark.parametrize(
    "call",
    [
        lambda x: run(ej.agents.EpsilonGreedy(epsilon=x)),
        lambda x: Simple(per_step=(x,)),
        lambda x: run(jax.tree.map(lambda _: x, ej.agents.EpsilonGreedy())),
        lambda x: run(leap=x),
        lambda x: learner().observe([0, 0], [0], [x]),
    ],
    ids=["option", "static option", "leaf", "argument", "reward"],
)
def test_a_traced_number_is_refused(transform, call):
    with pytest.raises(ej.InputError, match=r"traced by jax\.grad, jit or vmap"):
        transform(call)(0.5)


def test_a_result_claims_the_episodes_that_were_played():
    assert [run(checkpoints=[2, 4]).attrs[name] for name in ("episodes", "planned_episodes")] == [4, 10]


def test_a_long_range_is_refused_before_it_is_expanded():
    tracemalloc.start()
    try:
        with pytest.raises(ej.InputError, match=r"checkpoints\[-1\] is 9999999; .* from 1 to 10"):
            run(checkpoints=range(1, 10**7))
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_a_jax_array_is_an_axis(tmp_path):
    spec = SPEC | {"agents": [{"name": "euler", "bonus_scale": jnp.array([0.5, 1.0])}]}
    assert list(ej.sweep.run(spec, tmp_path, progress=False).by_agent) == ["euler(bonus_scale=0.5)", "euler"]


def test_a_learner_whose_memory_holds_a_key_is_saved(tmp_path):
    class Drawing(Accountant):
        def start(self, setting):
            return jax.random.key(0)

        def plan(self, memory, setting, key):
            return ej.agents.Proposal(jax.random.randint(memory, (1, 1), 0, setting.actions))

        def update(self, memory, episode, setting):
            return jax.random.fold_in(memory, 1)

    first = ej.Learner(Drawing(), 1, 1000, 1, 10)
    first.observe([0, 0], [0], [0.2])
    first.save(tmp_path / "saved.nc")
    expected = jax.random.randint(jax.random.fold_in(jax.random.key(0), 1), (1, 1), 0, 1000)
    assert ej.Learner.load(tmp_path / "saved.nc", agent=Drawing()).plan().policy == expected


def test_a_class_is_no_agent_to_load_a_learner_with(tmp_path):
    learner().save(tmp_path / "saved.nc")
    with pytest.raises(ej.InputError, match=r"must be an Agent, such as agents.Euler\(\)"):
        ej.Learner.load(tmp_path / "saved.nc", agent=ej.agents.Euler)

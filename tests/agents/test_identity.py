"""An agent is run, stored and loaded as what it is. On the bandit, each pull of the first arm costs 0.6."""

import functools
import json
import os
import sys
import uuid

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import euler_jax as ej
from euler_jax.agents import Proposal
from euler_jax.agents.catalogue import recipe
from euler_jax.learner import learner as learner_module
from tests.models import Accountant, Simple
from tests.support.faults import bandit, final

ARM = 0


class Choosing(Accountant):
    """Plays the arm that `arm_of` makes of its option."""

    option: object = None

    def arm_of(self, option):
        return option

    def plan(self, memory, setting, key):
        return Proposal(jnp.full((1, 1), self.arm_of(self.option), int))


def pulls_of_the_first_arm(agents):
    return (ej.simulate(agents, bandit(), 10, 1)["regret"].values[:, 0, 0, -1] / 0.6).round().tolist()


def test_an_option_is_given_a_new_default_without_an_annotation_or_by_a_mixin():
    class Bold(ej.agents.Euler):
        bonus_scale = 0

    class Mixin:
        bonus_scale = 0.5

    class Mixed(Mixin, ej.agents.Euler):
        pass

    assert (Bold().bonus_scale, Bold(bonus_scale=2).bonus_scale, Mixed().bonus_scale) == (0, 2, 0.5)
    with pytest.raises(ej.InputError, match="bonus_scale is -1"):
        type("Wrong", (ej.agents.Euler,), {"bonus_scale": -1})()


@pytest.mark.slow
def test_an_attribute_set_in_post_init_is_run_and_recorded():
    class Derived(Choosing):
        arm = 0

        def __post_init__(self):
            object.__setattr__(self, "arm", int(self.weight > 1))

        def arm_of(self, option):
            return self.arm

        @functools.cached_property
        def double(self):
            return 2 * self.weight

    agent = Derived(weight=2)
    assert agent.double == 4 and recipe(agent)["attributes"] == {"arm": 1}
    assert pulls_of_the_first_arm([Derived(), agent]) == [10, 0]


@pytest.mark.slow
def test_options_that_are_equal_but_of_other_types_are_not_confused():
    class Typed(Choosing):
        def arm_of(self, option):
            return isinstance(option[0], bool)

    assert pulls_of_the_first_arm([Typed(option=(1,)), Typed(option=(True,))]) == [10, 0]


@pytest.mark.parametrize("array", [np.array, jnp.array])
@pytest.mark.slow
def test_arrays_that_differ_where_their_repr_is_silent_are_other_options(array):
    class Reading(Choosing):
        def arm_of(self, option):
            return option[1000]

    first, again, second = (Reading(option=array(arm * (np.arange(2001) == 1000))) for arm in (0, 0, 1))
    assert first == again != second and first.label != second.label and recipe(first) != recipe(second)
    assert pulls_of_the_first_arm([first, second]) == [10, 0]


def saved(agent, folder):
    learner = ej.Learner(agent, 1, 2, 1, 10)
    learner.observe([0, 0], [1], [0.8])
    learner.save(folder / "saved.nc", overwrite=True)
    return folder / "saved.nc"


def test_a_numpy_integer_is_recorded_as_a_number(tmp_path):
    assert ej.Learner.load(saved(Choosing(option=np.int64(1)), tmp_path), agent=Choosing(option=1)).observed == 1
    released = {"name": "choosing", "options": {"option": "np.int64(1)"}}
    assert learner_module._has_settings(Choosing(option=np.int64(1)), released)


def test_a_class_named_euler_is_not_the_built_in_one(tmp_path):
    namesake = type("Euler", (ej.agents.Euler,), {})()
    assert recipe(namesake) == recipe(ej.agents.Euler()) | {"own": True}
    with pytest.raises(ej.InputError, match="the built-in euler, not its namesake"):
        ej.Learner.load(saved(ej.agents.Euler(), tmp_path), agent=namesake)
    with pytest.raises(ej.InputError, match="your own euler, not its namesake"):
        ej.Learner.load(saved(namesake, tmp_path), agent=ej.agents.Euler())


@pytest.mark.slow
def test_a_learner_is_not_loaded_with_another_optimiser(tmp_path, monkeypatch):
    first, same, other = (ej.agents.PolicyGradient(optimizer=optax.sgd(rate)) for rate in (0.1, 0.1, 10.0))
    path = saved(first, tmp_path)
    assert ej.Learner.load(path, agent=same).observed == 1
    with pytest.raises(ej.InputError, match="optimiser or a constant has changed"):
        ej.Learner.load(path, agent=other)
    monkeypatch.setattr(learner_module, "_libraries", lambda: {"jax": "99"})
    with pytest.warns(UserWarning, match="other libraries"):
        ej.Learner.load(path, agent=other)


def test_a_learner_is_not_loaded_into_tables_of_another_shape(tmp_path):
    methods = {"prepare": Simple.prepare, "backup": Simple.backup}
    pooled, by_step = (type("Mine", (ej.agents.CountAgent,), methods | {"per_step": each})() for each in (False, True))
    ej.Learner(pooled, 1, 2, 3, 10).save(tmp_path / "saved.nc")
    with pytest.raises(ej.InputError, match=r"tables of .*\(2,\).* keeps .*\(6,\)"):
        ej.Learner.load(tmp_path / "saved.nc", agent=by_step)


@pytest.mark.slow
def test_a_new_learner_reads_a_changed_constant_and_an_old_one_never_mixes_it_in(monkeypatch):
    class Global(Choosing):
        def arm_of(self, option):
            return ARM

    old = ej.Learner(Global(), 1, 2, 1, 10)
    assert old.plan().policy.item() == 0
    monkeypatch.setitem(globals(), "ARM", 1)
    assert (ej.Learner(Global(), 1, 2, 1, 10).plan().policy.item(), old.plan().policy.item()) == (1, 0)
    with pytest.raises(ej.InputError, match="changed since this Learner was made"):
        old.observe([0, 0], [0], [0.2])


MODULE = """
import jax.numpy as jnp
import numpy as np

import euler_jax as ej

WIDTH = 1.0


class Wide(ej.agents.CountAgent):
    has_lower = False

    def prepare(self, pair, setting):
        return pair.mean_reward + jnp.where(pair.visits > 0, self.width() * pair.visits ** -0.5, jnp.inf)

    def backup(self, prepared, following):
        return ej.agents.Bracket.up_to(prepared + following.upper_mean)

    def width(self):
        return WIDTH * 2.0


def closed(width=9.0):
    return type("Mine", (Wide,), {"width": lambda self: width * Wide.width(self)})()


def scaled(scale):
    return ej.agents.Euler(bonus_scale=2 * scale)


def bandit():
    return ej.MDP.from_arrays(np.ones((1, 2, 1)), [[0.2, 0.8]], 1)
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (path := tmp_path / f"mine_{uuid.uuid4().hex}.py").write_text(MODULE)
    return path


def edit(module, text):
    """Within the same second, so that Python's bytecode still looks fresh."""
    before = module.stat()
    module.write_text(text)
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))


def swept(module, factory="closed", **options):
    agents, envs = [{"name": f"{module.stem}:{factory}", **options}], [{"name": f"{module.stem}:bandit"}]
    ej.sweep.run({"episodes": 100, "seeds": 1, "agents": agents, "envs": envs}, "out", workers=1, progress=False)
    return ej.load("out")


@pytest.mark.slow
def test_a_sweep_tells_a_factorys_arguments_apart(module):
    """A small bonus pulls the worse arm once."""
    assert final(swept(module, width=9.0)) > 10
    assert final(swept(module, width=0.1)) == pytest.approx(0.6)
    assert swept(module, width=[0.1, 9.0])["agent"].values.tolist() == ["mine(width=0.1)", "mine(width=9.0)"]


@pytest.mark.slow
def test_an_argument_that_the_recipe_shows_is_no_part_of_the_key(module):
    (described,) = json.loads(swept(module, "scaled", scale=0.25).attrs["settings"])["agents"].values()
    assert list(described) == ["name", "options", "import"]


@pytest.mark.slow
def test_a_sweep_runs_the_model_whose_source_it_hashes(module):
    assert final(swept(module, width=0.1)) == pytest.approx(0.6)
    edit(module, MODULE.replace("0.2, 0.8", "0.4, 0.8"))
    assert final(swept(module, width=0.1)) == pytest.approx(0.4)

"""Specs as people write them."""

import shutil
from collections import UserList, deque
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

import euler_jax as ej
from euler_jax.sweep.builders import importable
from euler_jax.sweep.grid import Grid
from euler_jax.sweep.spec import read
from tests.support.sweeps import ENV, GREEDY, garnet, run, spec, write

ROOT = Path(__file__).parents[2]
TEXT = """\
episodes = 1e6  # café
seeds = 1_024
[[agents]]
name = "euler"
bonus_scale = [1.0, 0.1]
[[envs]]
name = "River-Swim"
horizon = [10, 20]
"""
AGENT = """
import euler_jax as ej
from my_numbers import SCALE

def cautious(delta=0.05):
    return ej.agents.Euler(delta=delta, bonus_scale=SCALE)

class Wide(ej.agents.Hoeffding):
    factor: float = 1.0

class Table(ej.agents.Euler):
    rows: tuple = (0,)

def model(horizon=4, seed=0, weights: list[float] | None = None):
    return ej.envs.garnet(3, 2, 2, horizon, seed=seed)

def batch(count):
    return ej.envs.instances("garnet", count, states=5)

def broken():
    return 1 / 0
"""


def manifest(given):
    source = read(given)
    with importable(source.base):
        return Grid(source).manifest


def labels(given):
    found = manifest(given)
    return [each.label for each in found.agents], [each.label for each in found.instances]


@pytest.fixture
def own(tmp_path):
    """Writes a spec beside the user's modules."""
    (tmp_path / "my_agents.py").write_text(AGENT)
    (tmp_path / "my_numbers.py").write_text("SCALE = 0.01\n")
    return lambda **changes: write(tmp_path / "spec.toml", spec(**changes))


def test_lists_are_axes_and_a_file_from_windows_is_the_same_spec(tmp_path):
    (tmp_path / "plain.toml").write_bytes(TEXT.encode())
    (tmp_path / "windows.toml").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    plain = manifest(tmp_path / "plain.toml")
    assert plain.options.episodes == 10**6 and plain.runs.size == 4096
    assert manifest(tmp_path / "windows.toml").model_dump() == plain.model_dump()
    expected = ["euler", "euler(bonus_scale=0.1)"], ["river_swim(horizon=10)", "river_swim"]
    assert labels(tmp_path / "plain.toml") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "is not UTF-8 text; save it as UTF-8"),
        (TEXT.replace("River-Swim", r"data\model.csv").encode(), "line 7.*write a path with /"),
        (TEXT.replace('"euler"', "euler").encode(), "line 4.*in name = euler"),
        (TEXT.replace("[[agents]]", "[agents]").encode(), r"head each with \[\[agents\]\]"),
        (TEXT.encode() + b"leap = 0.01", r"leap is under \[\[envs\]\].*move it to the top"),
        (TEXT.replace('"euler"', "\u201ceuler\u201d").encode(), "line 4.*retype its spaces and quotes"),
        (b"", "episodes is missing"),
        (b"#" * 4_000_001, "is over 4 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_its_cause(tmp_path, content, message):
    (tmp_path / "spec.toml").write_bytes(content)
    with pytest.raises(ej.InputError, match=rf"spec\.toml.*{message}"):
        read(tmp_path / "spec.toml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episode": 3}, "unknown key 'episode'; did you mean 'episodes'"),
        ({"run_per_shard": 3}, "did you mean 'runs_per_shard'"),
        ({"episodes": 1.5}, "episodes is 1.5; it must be a whole number"),
        ({"episodes": 1e12}, "the counts hold at most.*leap"),
        ({"seeds": "6"}, "seeds is '6'"),
        ({"seeds": [1, 1]}, "seeds lists 1 more than once"),
        ({"checkpoints": [31]}, r"checkpoints\[0\] is 31"),
        ({"backend": "fuse"}, "did you mean 'fused'"),
        ({"agents": []}, "agents must list one or more tables"),
        ({"agents": ["euler"]}, r"\[\[agents\]\] number 1: it is 'euler'; it must be a table"),
        ({"agents": [{"nme": "euler"}]}, "did you mean 'name' for 'nme'"),
        ({"agents": [{"name": ["euler", "ucbvi"]}]}, r"name is \['euler', 'ucbvi'\]; it should be a valid string"),
        ({"agents": [GREEDY, {"name": "eular"}]}, "number 2: unknown agent 'eular'; did you mean 'euler'"),
        ({"agents": [GREEDY | {"bonus_scal": 1}]}, "did you mean 'bonus_scale'"),
        ({"agents": [GREEDY | {"lable": "x"}]}, "did you mean 'label'"),
        ({"agents": [GREEDY | {"label": "a\nb"}]}, "one line of printable text"),
        ({"agents": [GREEDY | {"delta": [0.1, 2]}]}, "delta is 2"),
        ({"agents": [GREEDY | {"delta": []}]}, "delta is an empty list"),
        ({"agents": [GREEDY | {"interval": ej.agents.Hoeffding()}]}, "interval is an object"),
        ({"agents": [GREEDY, GREEDY | {"label": "twin"}]}, r"number 2: it repeats euler\(bonus_scale=0.01\)"),
        ({"agents": [{"name": "psrl"}], "leap": 0.1}, "psrl cannot leap"),
        ({"agents": [{"name": "policy_gradient"}], "backend": "fused"}, "the fused backend cannot run policy_gr"),
        ({"envs": [{"name": "riverswim"}]}, "did you mean 'river_swim'"),
        ({"envs": [ENV | {"instance": 3}]}, "did you mean 'instances'"),
        ({"envs": [{"name": ["chain", "fork"]}]}, "it must be the name of one environment"),
        ({"envs": [{"name": garnet(), "horizon": 3}]}, "has no option 'horizon'"),
        ({"envs": [ENV | {"instances": 0}]}, "instances is 0"),
        ({"envs": [ENV | {"instances": 2, "seed": [0, 5]}]}, "seed is a list"),
        ({"envs": [{"name": "chain", "instances": 2}]}, "chain has no option 'seed', so it has only one instance"),
        ({"envs": [ENV | {"instances": 1e7}]}, "10,000,000 instances, and the limit is 1,000,000"),
        ({"envs": [ENV | dict.fromkeys(("states", "actions", "seed"), range(10**6))]}, f"{10**18:,} instances"),
        ({"agents": [GREEDY | dict.fromkeys(("delta", "bonus_scale"), range(101))]}, "10,201 agents"),
        ({"envs": [ENV | {"instances": 11}], "seeds": 1e8}, "1,100,000,000 runs, and the limit"),
        ({"seeds": 1e8}, "25,000,000 shards.*raise runs_per_shard"),
        ({"seeds": 1e8, "runs_per_shard": 1e8, "record": "all"}, "one shard needs .* GB of memory"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_is_written(tmp_path, change, message):
    with pytest.raises(ej.InputError, match=message):
        run(spec(**change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("shard", "message"), [("2/2", "from 0 to 1"), ("1", "write it as I/N"), ("0/0", "N of shard")]
)
def test_a_bad_part_is_refused(tmp_path, shard, message):
    with pytest.raises(ej.InputError, match=message):
        run(spec(), tmp_path, shard=shard)


def test_a_list_is_one_value_for_an_option_that_takes_a_list(tmp_path):
    garnet().to_file(tmp_path / "model.csv")
    (tmp_path / "maze.txt").write_text("S.G")
    envs = [
        {"name": "model.csv", "label": "a", "reward_range": [0, 2]},
        {"name": "model.csv", "label": "b", "reward_range": [[0, 3], [0, 4]]},
        {"name": "gridworld", "label": "c", "map": ["S.", ".G"]},
        {"name": "gridworld", "label": "d", "map": ["S./.G", "maze.txt"]},
    ]
    expected = ["a", "b(reward_range=[0, 3])", "b(reward_range=[0, 4])", "c", "d(map=S./.G)", "d(map=maze.txt)"]
    assert labels(write(tmp_path / "spec.toml", spec(envs=envs)))[1] == expected


def test_labels_tell_the_points_of_a_grid_apart():
    agents = [GREEDY | {"label": "mine", "delta": np.array([0.1, 0.2])}, GREEDY | {"label": "mine(delta=0.1)"}]
    assert labels(spec(agents=agents, envs=[ENV | {"label": "g", "instances": 2, "seed": 7}])) == (
        ["mine(delta=0.1)", "mine(delta=0.2)", "mine(delta=0.1) #2"],
        ["g(seed=7)", "g(seed=8)"],
    )


def test_own_agents_plug_ins_and_environments_are_named_by_import_path(own, tmp_path):
    path = own(
        agents=[{"name": "my_agents.Table", "rows": [1, 2]}, {"name": "euler", "interval": "my_agents:Wide"}],
        envs=[{"name": "my_agents:model", "instances": 2, "weights": [1, 2]}],
    )
    path.write_text(path.read_text() + '[[agents]]\nname = "euler"\ninterval = {name = "my_agents:Wide", factor = 2}')
    assert labels(path) == (
        ["table(rows=(1, 2))", "euler(interval=wide)", "euler(interval=wide(factor=2.0))"],
        ["model(weights=[1, 2], seed=0)", "model(weights=[1, 2], seed=1)"],
    )
    before = manifest(path)
    (tmp_path / "my_agents.py").write_text(AGENT + "# a comment changes nothing that is computed\n")
    assert manifest(path).runs == before.runs


@pytest.mark.parametrize(
    "method",
    [
        "def certificate(self, bounds, carried, setting): return {} * bounds.upper",
        "def limits(self, steps_left, setting): return 0.0, {} * steps_left",
        "def prepare(self, pair, setting): return super().prepare(replace(pair, visits={} * pair.visits), setting)",
    ],
    ids=lambda text: text[4:11],
)
def test_an_edit_to_any_method_gives_an_agent_another_key(own, tmp_path, method):
    keys = []
    for factor in (2, 3, 2):
        text = f"from dataclasses import replace\nimport euler_jax as ej\nclass Mine(ej.agents.Euler):\n    {method}"
        (tmp_path / "edited.py").write_text(text.format(factor))
        keys.append(manifest(own(agents=[{"name": "edited:Mine"}])).agents[0].key)
    assert keys[0] == keys[2] != keys[1]


def test_a_function_may_give_a_batch_which_is_one_sample(own):
    found = manifest(own(envs=[{"name": "my_agents:batch", "count": [1, 2]}])).instances
    assert [each.label for each in found] == ["batch(count=1)[0]", "batch(count=2)[0]", "batch(count=2)[1]"]
    assert [each.family for each in found] == ["my_agents:batch(count=1)", *["my_agents:batch(count=2)"] * 2]


def test_two_specs_in_one_process_each_get_their_own_modules(own, tmp_path):
    path = own(agents=[{"name": "my_agents:cautious"}])
    other = shutil.copytree(tmp_path, tmp_path / "other")
    (other / "my_numbers.py").write_text("SCALE = 0.02\n")
    assert labels(path)[0] + labels(other / "spec.toml")[0] == ["euler(bonus_scale=0.01)", "euler(bonus_scale=0.02)"]


def test_any_sequence_or_mapping_will_do_for_a_list_or_a_table():
    agents = UserList([MappingProxyType({"name": "euler", "bonus_scale": UserList([0.01, 0.1])})])
    given = spec(agents=agents, envs=deque([ENV]), seeds=UserList([3, 1]), checkpoints=deque([5, 30]))
    found = manifest(MappingProxyType(given))
    assert (len(found.agents), found.seeds, found.options.checkpoints) == (2, ((1, 2), (3, 4)), [5, 30])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent:Agent", "there is no module 'absent'"),
        ("my_agents.py:Table", "without .py"),
        ("my_agents:Cautius", "my_agents has no 'Cautius'; did you mean 'cautious'"),
        ("my_agents:SCALE", "is a float; name the class or function"),
        ("my_agents:model", "gave a MDP; it must give an Agent"),
        ("my_agents:broken", "failed with ZeroDivisionError"),
        ("unfinished:Agent", "importing unfinished failed with SyntaxError"),
        ("__main__:Agent", "move it to a module"),
    ],
)
def test_a_bad_import_path_gets_its_cause(own, tmp_path, name, message):
    (tmp_path / "unfinished.py").write_text("def")
    with pytest.raises(ej.InputError, match=message):
        manifest(own(agents=[{"name": name}]))


@pytest.mark.parametrize(("name", "runs"), [("laptop", 2048), ("gpu", 10**6), ("cluster", 960_000)])
def test_the_guides_specs_have_the_sizes_that_it_gives(name, runs):
    assert manifest(ROOT / "experiments" / "sweeps" / f"{name}.toml").runs.size == runs

"""Files and Gymnasium ids, where a command takes an environment."""

import json
from pathlib import Path

import pytest

import euler_jax as ej
from euler_jax.cli.arguments import build_envs
from euler_jax.envs.catalogue import build_env
from tests.support import command as fixtures
from tests.support.machine import CLEAN, each_line, machine

command = fixtures.command


@pytest.fixture(autouse=True)
def files(command):
    Path("My-Machine.csv").write_text(CLEAN)
    Path("commas.csv").write_text(CLEAN.replace(",", ";").replace(".", ","))
    Path("models").mkdir()
    Path("models/moves.csv").write_text(
        each_line(lambda line: line.rpartition(",")[0], CLEAN.replace("action", "lever"))
    )
    Path("models/pay.csv").write_text("state,lever,pay\ngood,run,4\nworn,run,1\ngood,repair,-2\nworn,repair,-2\n")
    Path("maze.txt").write_text("S.#\n..G\n", encoding="utf-8-sig")
    Path("wide.txt").write_text("S.G", encoding="utf-16")


@pytest.mark.slow
def test_run_takes_a_file_and_records_where_it_came_from(command):
    assert command("run --env My-Machine.csv -e horizon=2 --episodes 3 --seeds 2 --out .")[0] == 0
    result = ej.load("result.nc")
    assert result["optimal_value"].item() == pytest.approx(4 + 0.9 * 4 + 0.1 * 1)
    recorded = {"file": "My-Machine.csv", "options": {"horizon": 2}, "fingerprint": machine(horizon=2).fingerprint}
    assert json.loads(result.attrs["settings"])["instances"] == {"My-Machine(horizon=2)": recorded}


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("My-Machine.csv", "horizon=5 start=worn reward-range=-5,5", lambda: machine(start=1, reward_range=(-5, 5))),
        ("My-Machine.csv", "horizon=5 start=[0.25,0.75]", lambda: machine(start=[0.25, 0.75])),
        ("My-Machine.csv", "horizon=5 start_sequence=worn,good", lambda: machine(start_sequence=[1, 0])),
        ("commas.csv", "horizon=5 decimal=, name=7", machine),
        ("My-Machine.csv", "horizon=5 terminal_reward=worn:-3", lambda: machine(terminal_reward=[0, -3])),
        (
            "My-Machine.csv",
            "horizon=5 terminal_reward=1,2 discount=0.5",
            lambda: machine(terminal_reward=[1, 2], discount=0.5),
        ),
        (
            "My-Machine.csv",
            "horizon=5 available=[[1,0],[true,true]] reward_range=-2,4",
            lambda: machine(available=[[1, 0], [1, 1]]),
        ),
        ("models/moves.csv", "horizon=5 columns=action:lever,reward:pay rewards=models/pay.csv", machine),
        ("gridworld", "map=maze.txt", lambda: ej.envs.gridworld("S.#/..G")),
        ("Taxi-v4", "", ej.envs.taxi),
        ("FrozenLake-v1", "map_name=8x8 horizon=200", lambda: ej.MDP.from_gymnasium("FrozenLake8x8-v1")),
        ("FrozenLake-v1", "desc=SF,HG", lambda: ej.MDP.from_gymnasium("FrozenLake-v1", desc=["SF", "HG"])),
    ],
)
def test_options_reach_the_source(name, settings, expected):
    (mdp,) = build_envs(name, settings.split())
    assert mdp.fingerprint == expected().fingerprint


@pytest.mark.filterwarnings("ignore:.*Taxi-v3 is out of date")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("My-Machine.csv", "-e horizon=20"),
        ("My-Machine.csv -e horizn=3", "did you mean 'horizon'"),
        ("commas.csv -e horizon=3", "commas.csv: line 2: probability is '0,9'"),
        ("My-Machine.csv -e columns=state", "write pairs"),
        ("My-Machine.csv -e available=yes", "a row for each state"),
        ("absent.csv", "No such file or directory: 'absent.csv'"),
        ("model.xlsx", "must be one of .csv"),
        ("maze.txt", "no header was found"),
        ("gridworld -e map=absent.txt", "No such file"),
        ("gridworld -e map=wide.txt", "not UTF-8"),
        ("CartPole-v1", "Learner"),
        ("Taxi-v3", "Taxi-v4"),
        ("Taxi-v4 -e env=3", "has no option 'env'"),
        ("FrozenLake", "a Gymnasium id with its version"),
        ("riverswim", "did you mean 'river_swim'"),
    ],
)
def test_a_bad_source_ends_in_one_sentence(command, line, message):
    status, _, error = command(f"describe {line}")
    assert status != 0 and message in error and error.count("\n") == 1


def test_a_second_table_is_found_from_the_folder_of_the_spec():
    options = {"horizon": 5, "rewards": "pay.csv", "columns": {"action": "lever", "reward": "pay"}}
    assert build_env("moves.csv", options, Path("models")).fingerprint == machine().fingerprint

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import euler_jax as ej
from euler_jax.cli.summaries import still_rising
from euler_jax.plots.models import portrait
from tests.support import command as fixtures

command = fixtures.command
QUICK = "worst --states 1 --horizon 1 --episodes 1e3 --generations 3 --population 4 --seeds 8"


@pytest.mark.slow
def test_worst_writes_what_worst_mdp_finds(command):
    status, out, _ = command(f"{QUICK} --seed 2 --against euler -a delta=0.1 -a against.bonus_scale=0.5")
    agent, rival = ej.agents.Euler(delta=0.1), ej.agents.Euler(delta=0.1, bonus_scale=0.5)
    found = ej.worst_mdp(agent, 1, 2, 1, 1000, against=rival, seed=2, generations=3, population=4, seeds=8)
    folder = Path("results/worst-1")
    assert status == 0 and ej.MDP.from_file(folder / "model.csv").fingerprint == found.mdp.fingerprint
    assert ej.load(folder / "result.nc").equals(found.result)
    np.testing.assert_allclose(pd.read_csv(folder / "history.csv")["best_score"], found.history)
    assert (folder / "model.png").read_bytes().startswith(b"\x89PNG")
    mean, error = map(float, re.findall(r"the difference is (\S+) ± (\S+)", out)[0])
    assert error == pytest.approx(found.score_error, rel=0.05) and mean == pytest.approx(found.score, abs=error / 10)
    assert "guarantee]" in out and "leaping at 0.01" in out
    assert "add --overwrite" in command(f"{QUICK} --out {folder}")[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--agent euler --agent ucbvi", "--agent is given 2 times"),
        ("-a delta=0.1 -a delta=0.2", "one key two values"),
        ("--against ucbvi -a against.delta=0.1 -a against.delta=0.2", "one key two values"),
        ("-a against.delta=0.1", "add --against"),
        ("--against euler", "the agent itself"),
        ("-a tie_break=random", "--leap none"),
    ],
)
def test_bad_options_end_in_a_sentence_and_no_files(command, options, words):
    status, _, err = command(f"{QUICK} {options}")
    assert status == 2 and words in err and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("history", "rising"),
    [([1, 50, 100, 106], True), ([1, 50, 100, 104], False), ([-9, -9, -9, -9], False), ([1], False)],
)
def test_a_search_is_still_rising_if_its_last_quarter_gained_a_twentieth(history, rising):
    assert still_rising(np.array(history)) == rising


def test_a_portrait_writes_each_probability_reward_and_gap():
    """At step 0, leaving state 0 is worth 0.2 x 0.1 + 0.8 x 1 = 0.82 and staying 0.2; in state 1, 0.4 and 2."""
    moves, rewards = [[[1, 0], [0.2, 0.8]], [[0, 1], [1, 0]]], [[0.1, 0.0], [1.0, 0.3]]
    mdp = ej.MDP.from_arrays(moves, rewards, 2, layout="SAS", name=r"$\frac$", state_names=[r"$\a$", "b"])
    figure = portrait(mdp)
    figure.draw_without_rendering()  # which fails if names are read as maths
    assert [[text.get_text() for text in ax.texts] for ax in figure.axes] == [
        ["1.00", "", "0.20", "0.80", "", "1.00", "1.00", ""],
        ["0.10", "0.00", "1.00", "0.30"],
        ["0.62", "★", "★", "0.10", "★", "★", "1.60", "0.70"],
    ]

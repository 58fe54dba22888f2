"""Tables and archives as they come: their names, their gaps, their typos and what else they say."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import euler_jax as ej
from tests.mdp import people
from tests.mdp.people import ALLOWED, HEADER, OVEN, P, R, archive, close, optimum, refused, table, table_optimum, value
from tests.mdp.strategies import quick

in_an_empty_folder = people.in_an_empty_folder
read, BAKED, ONE = ej.MDP.from_file, close(table_optimum(OVEN, 6, "hot")), (0, 0, 0, 1, 1)


@pytest.mark.parametrize(
    "header",
    [
        "idstatefrom,idaction,idstateto,probability,reward",
        '"idstatefrom","idaction","idstateto","probability","reward"',
        "s,a,s',p,r",
        "From,Action,To,Prob,Reward",
        "source,action,next,p,r",
        f"# s,a,s',p,r\n{HEADER}",
    ],
)
def test_usual_column_names_need_no_option(header):
    assert value(read(table(header, OVEN), 6)) == BAKED


def test_columns_names_the_unusual_ones_and_is_never_ignored():
    path = table("before,lever,after,prob,profit", OVEN)
    columns = {"state": "before", "action": "lever", "next_state": "after", "reward": "profit"}
    assert value(read(path, 6, columns=columns)) == BAKED
    with refused("columns has 'when' for step, which is absent"):
        read(path, 6, columns=columns | {"step": "when"})
    with refused("did you mean 'next_state'"):
        read(path, 6, columns={"nextstate": "after"})


def test_two_candidates_for_a_column_are_not_guessed_between():
    rows = [("manual", *row) for row in OVEN]
    with refused("'source' and 'from'"):
        read(table("source,from,action,to,p,r", rows), 6)
    assert (
        value(read("m.csv", 6, columns={"state": "from"})) == value(read(table(f"source,{HEADER}", rows), 6)) == BAKED
    )


@pytest.mark.parametrize(
    ("column", "role"),
    [
        ("idoutcome", "model"),
        ("is_terminal", "terminated"),
        ("t", "step"),
        ("setp", "step"),
        ("gamma", "discount"),
        ("discont", "discount"),
        ("strat", "start"),
        ("availible", "available"),
        ("start_prob", "start"),
        ("reward_std", "reward_sd"),
        ("valid", "available"),
    ],
)
def test_a_column_that_may_bear_on_the_model_is_refused_until_the_caller_decides(column, role):
    path = table(f"{HEADER},{column}", [(*ONE, 1)])
    with refused(f"the column '{column}' may"):
        read(path, 5)
    assert value(read(path, 5, columns={role: None})) == 5


@pytest.mark.parametrize("column", ["status", "count", "variable", "seed", "note"])
def test_an_unrelated_column_is_not_read(column):
    assert value(read(table(f"{HEADER},{column}", [(*ONE, 1)]), 5)) == 5


@pytest.mark.parametrize("ruin", ["0,0,0,1,0,false", "0,0,0,1,0,true"])
def test_a_default_start_that_leads_nowhere_must_be_confirmed(ruin):
    path = table(f"{HEADER},done", [ruin, "1,0,0,0.5,0,false", "1,0,1,0.5,1,false"])
    with refused("no start was given, and the default, state 0, leads to no other state"):
        read(path, 2)
    assert [value(read(path, 2, start=start)) for start in (0, 1)] == [0, 0.75]


def test_a_column_by_another_name_may_end_the_episode():
    assert value(read(table(f"{HEADER},is_terminal", [(*ONE, "true")]), 5, columns={"terminated": "is_terminal"})) == 1


@pytest.mark.parametrize("comments", [["#hot,bake,hot,1,9", "#hot,stoke,hot,1,9"], ["# start,bake,hot,1,9"]])
def test_rows_that_are_commented_out_are_not_read(comments):
    mdp = read(table(HEADER, [*comments, *OVEN]), 6)
    assert value(mdp) == BAKED and mdp.state_names == ("hot", "cold")


@pytest.mark.parametrize("line", ["# discount,0.5", "# gamma: 0.5", "# Discount factor = 0.5", "# gamma 0.5"])
def test_a_discount_above_or_below_the_table_is_used(line):
    assert value(read(table(f"{line}\n{HEADER}", [ONE]), 3)) == value(read(table(HEADER, [ONE, line]), 3)) == 1.75
    assert value(read("m.csv", 3, discount=1)) == 3


@pytest.mark.parametrize("line", ["gamma,0.5", "# A bandit (gamma = 0.5)", "# terminal states: 0", "# mu0: 1"])
def test_a_title_that_seems_to_set_something_is_refused(line):
    with refused("may give the model's"):
        read(table(f"{line}\n{HEADER}", [ONE]), 3)


@pytest.mark.parametrize(
    "line", ["# step 0", "# initial state", "# start", "# Goal: stay alive", "Available at: ftp://a"]
)
def test_a_heading_or_a_sentence_sets_nothing(line):
    assert value(read(table(f"{line}\nstep,{HEADER}", [(0, *ONE), (1, *ONE)]))) == 2


def test_a_data_frame_may_be_filtered_indexed_and_hold_categories():
    frame = pd.DataFrame([("x", "x", "x", 1, 9), *OVEN], columns=["from", "lever", "to", "p", "r"]).assign(note="ok")
    frame = frame.astype({"lever": "category", "r": "Float64"})[frame["from"] != "x"]
    for form in (frame, frame.set_index(["from", "lever"]), frame.astype(str)):
        mdp = ej.MDP.from_table(form, 6, start="cold", columns={"action": "lever"})
        assert (mdp.states, mdp.actions, value(mdp)) == (2, 2, close(table_optimum(OVEN, 6, "cold")))
    frame.loc[3, "to"] = None
    with refused("row 3: next_state is empty"):
        ej.MDP.from_table(frame, 6, columns={"action": "lever"})


@pytest.mark.parametrize(
    ("header", "paid", "key"),
    [
        ("state,action,next_state,reward", {row[:3]: row[4] for row in reversed(OVEN)}, slice(3)),
        ("state,action,reward", {("cold", "stoke"): -1, ("hot", "stoke"): -0.5, ("hot", "bake"): 4}, slice(2)),
        ("Rewards by state\nstate,reward", {("cold",): -1, ("hot",): 2}, slice(1)),
        ("to,r", {("hot",): 2}, slice(2, 3)),
    ],
)
def test_rewards_in_a_second_table_are_matched_by_name_and_the_rest_pay_nothing(header, paid, key):
    moves = table(HEADER.removesuffix(",reward"), [row[:4] for row in OVEN])
    mdp = read(moves, 6, rewards=table(header, [(*at, pay) for at, pay in paid.items()], "b.csv"))
    assert value(mdp) == close(table_optimum([(*row[:4], paid.get(row[key], 0)) for row in OVEN], 6, "hot"))
    assert mdp.label == "m(rewards=b.csv, horizon=6)"


def test_rewards_may_change_with_the_step_and_take_columns_too():
    pay = pd.DataFrame({"step": [0, 1, 2], "state": 0, "worth": [1, 10, 100]})
    mdp = read(table("s,a,next,p", [ONE[:4]]), rewards=pay, columns={"reward": "worth"})
    assert ej.solve(mdp).values[:, 0].tolist() == [111, 110, 100, 0]


def test_a_reward_may_be_keyed_by_where_a_terminated_row_leads():
    moves = table("s,a,next,p,done", [("a", "go", "won", 0.25, 1), ("a", "go", "lost", 0.75, 1)])
    assert value(read(moves, 3, rewards=table("next,r", [("won", 8), ("lost", -1)], "b.csv"))) == 1.25


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("state,reward", ["hot,2", "tepid,5"], "line 3: state 'tepid' is not among"),
        ("state,reward", ["clod,2"], "did you mean 'cold'"),
        ("state,reward", ["hot,2", "hot,3"], "line 2 and line 3 have one state and two rewards"),
        ("state,reward", ["hot,NA"], "state 'hot', action 'bake' .* has reward nan"),
        ("s,a,to,r", ["hot,stoke,cold,2"], "would never be paid"),
        ("state,value", ["hot,2"], "line 1 has no column reward among state, value"),
        ("state,lever,reward", ["hot,bake,2"], "the column 'lever'"),
        ("# discount,0.5\nstate,reward", ["hot,2"], "it sets discount"),
        ("step,state,reward", ["1,hot,2"], "count steps from 0"),
    ],
)
def test_no_reward_in_a_second_table_is_dropped_or_guessed(header, rows, message):
    with refused(message):
        read(table("s,a,to,p", [row[:4] for row in OVEN]), 6, rewards=table(header, rows, "b.csv"))


def test_rewards_in_both_tables_are_refused():
    with refused("keep one"):
        read(table(HEADER, OVEN), 6, rewards=table("state,reward", ["hot,1"], "b.csv"))


def test_a_missing_pair_is_unavailable():
    """Every move costs, so a free stand-in would be chosen."""
    rows = ["north,ferry,south,1,-2", "north,bridge,north,1,-3", "south,tunnel,north,1,-5"]
    mdp = read(table(HEADER, rows), 3)
    assert mdp.available.tolist() == [[True, True, False], [False, False, True]] and value(mdp) == -8
    assert ej.solve(mdp).policy.T.tolist() == [[1, 1, 0], [2, 2, 2]] and mdp.reward_range == (-5, -2)


def test_a_state_without_rows_ends_the_episode():
    mdp = read(table(HEADER, ["lost,search,lost,0.5,-1", "lost,search,home,0.5,-1"]), 3)
    assert value(mdp) == -1 - 0.5 - 0.25 and mdp.ends.tolist() == [False, True] and mdp.available is None


def test_numbered_states_without_rows_keep_the_numbering():
    rows = [
        row
        for purse in (1, 2, 3)
        for stake in range(1, min(purse, 4 - purse) + 1)
        for row in ((purse, stake, purse + stake, 0.4, int(purse + stake == 4)), (purse, stake, purse - stake, 0.6, 0))
    ]
    path = table(HEADER, rows)
    assert [value(read(path, 6, start=at)) for at in range(5)] == close([table_optimum(rows, 6, at) for at in range(5)])
    assert read(path, 6).start.argmax() == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*OVEN[:3], "clod,bake,cold,1,0", *OVEN[4:]], "line 5: state 'clod' .* did you mean 'cold'"),
        ([*OVEN[:3], "cold,bakes,cold,1,0", *OVEN[4:]], "line 5: action 'bakes' .* did you mean 'bake'"),
        ([*OVEN[:3], "cold,bake,col d,1,0", *OVEN[4:]], "did you mean 'cold'"),
        ([*OVEN[:3], "cold,bake,NA,1,0", *OVEN[4:]], "missing value"),
        ([*OVEN[:3], "cold,bake,<b>cold</b>,1,0", *OVEN[4:]], "markup"),
        ([*OVEN[:3], "cold,bake,**cold**,1,0", *OVEN[4:]], "markup"),
        ([OVEN[0], "hot,bake.,cold,0.25,1", *OVEN[2:]], "line 3: action 'bake.' .* did you mean 'bake'"),
        ([OVEN[0], "hto,bake,cold,0.25,1", *OVEN[2:]], "line 3: state 'hto' .* did you mean 'hot'"),
        (["a,go,#b,1,0", "#b,go,a,1,1"], "begins with # is a comment"),
        (["s0,go,s1,1,0", "s1,go,s11,1,1"], "'s11' has no rows .* far from the others"),
        (["0,0,1,1,0", "1,0,O,1,1"], "the others are whole numbers"),
        (["0,0,1,1,0", "0,1,1,1,0", "1,0,0,1,1", "11,1,0,1,1"], "state '11' lacks"),
        (["0,0,1,1,0", "0,1,1,1,0", "1,0,2,1,1", "1,1,0,1,1", "2,0,0,1,1", "2,11,0,1,1"], "action '11'"),
    ],
)
def test_a_typo_does_not_become_a_state_or_an_action(rows, message):
    with refused(message):
        read(table(HEADER, rows), 3)


@pytest.mark.parametrize(
    ("first", "last"),
    [("s1", "s2"), ("room_a", "room_b"), ("safe", "unsafe"), ("1", "-1"), ("B+", "B-"), ("X.O", "XO.")],
)
def test_members_of_a_series_are_no_typos(first, last):
    assert read(table(HEADER, [(first, "go", last, 1, 1)]), 3).ends.sum() == 1


def test_an_action_that_resembles_another_can_be_confirmed():
    rows = ["a,left,b,1,1,true", "b,lift,a,1,2,true"]
    with refused("did you mean 'left'.* available"):
        read(table(f"{HEADER},available", rows), 2)
    assert value(read(table(f"{HEADER},available", [*rows, "a,lift,,,,false"]), 2)) == 3


def test_a_rounded_table_needs_a_tolerance():
    prizes = {"left": 0, "mid": 3, "right": 6}
    path = table(HEADER, [(state, "roll", to, 0.33, pay) for state in prizes for to, pay in prizes.items()])
    assert value(read(path, 4, tolerance=0.01, start=[0.33] * 3)) == close(12)
    with refused("state 'left', action 'roll' .* tolerance"):
        read(path, 4)


@pytest.mark.parametrize("ending", ["-5e-17,0", "0,nan", "0,-inf", "0,NA", "0,"])
def test_an_impossible_move_changes_nothing(ending):
    assert value(read(table(HEADER, [*OVEN, f"hot,stoke,cold,{ending}"]), 6)) == BAKED


@quick
@given(st.integers(0, 10**6))
def test_any_table_with_steps_and_gaps_has_the_value_of_its_rows(seed):
    rng = np.random.default_rng(seed)
    pairs = [pair for pair in np.ndindex(3, 3, 2) if rng.random() < 0.5 or pair[1:] == (0, 0)]
    rows = [(*pair, int(rng.integers(4)), chance, rng.normal()) for pair in pairs for chance in (0.25, 0.75)]
    frame = pd.DataFrame(rows, columns=["step", *HEADER.split(",")]).sample(frac=1, random_state=0)
    for start in {row[1] for row in rows}:
        assert value(ej.MDP.from_table(frame, start=start)) == close(table_optimum(rows, 3, start))


@pytest.mark.parametrize(
    ("steps", "horizon", "message"),
    [
        ((1, 2), 2, "step 0 has no rows.* count steps from 0"),
        ((0, 2), 3, "step 1 has no rows"),
        ((0, 0.5), 2, "line 3: step is 0.5"),
        ((0, 1), 1, "horizon is 1, but the model has 2 steps"),
    ],
)
def test_steps_run_from_zero_to_the_horizon(steps, horizon, message):
    with refused(message):
        read(table(f"step,{HEADER}", [(step, *ONE) for step in steps]), horizon)


def test_an_archive_may_have_other_keys_and_unrelated_arrays():
    path = archive(T=P, rew=R, d_0=[0, 0, 1], features=np.ones((3, 4)), H=5)
    assert value(read(path, 5, start=1, columns={"P": "T", "R": "rew"})) == close(optimum(P, R, 5)[1])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"d_0": [0, 0, 1]}, optimum(P, R, 5)[2]),
        ({"initial_distribution": [0, 0, 1]}, optimum(P, R, 5)[2]),
        ({"start_state": 2}, optimum(P, R, 5)[2]),
        ({"gamma": [[0.5]]}, optimum(P, R, 5, 0.5)[0]),
        ({"available": ALLOWED}, optimum(P, R, 5, available=ALLOWED)[0]),
        ({"P": P.transpose(1, 0, 2), "layout": "ASS"}, optimum(P, R, 5)[0]),
    ],
)
def test_what_an_archive_states_is_used(stored, expected):
    assert value(read(archive(**{"P": P, "R": R} | stored), 5)) == close(expected)


@pytest.mark.parametrize("key", ["mu", "action_mask", "terminal_states", "done", "cost"])
def test_a_key_that_may_bear_on_the_model_is_refused(key):
    with refused(f"the key '{key}' may"):
        read(archive(P=P, R=R, **{key: [0, 0, 1]}), 5)


def test_an_archive_of_columns_is_read_as_a_table():
    path = archive(s=[1, 2], a=["go"] * 2, to=[2, 2], p=[1, 1], r=[5, 1], terminated=[False, True], start=2)
    assert ej.solve(read(path, 5)).values[0].tolist() == [6, 1, 0] and value(read(path, 5)) == 1

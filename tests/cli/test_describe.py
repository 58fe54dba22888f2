import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import euler_jax as ej
from tests.support import command as fixtures

command = fixtures.command


def test_describe_prints_both_kinds_of_hardness_and_draws_the_model(command):
    status, out, _ = command("describe chain --episodes 1e4")
    assert status == 0 and "V* = 0.387420489" in out
    assert re.search(r"Q\*, .* 0\.442916 +0\.09\n", out) and re.search(r"G, .* 10 +1\n", out)
    assert re.search(r"sqrt\(Q\* S A T\) +941 +424\n", out)  # sqrt(Q* x 2,000,000)
    assert Path("results/describe-1/model.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ej.envs.names())
def test_every_environment_can_be_described(command, name):
    status, out, _ = command(f"describe --env {name} --no-figure")
    assert status == 0 and out.startswith(name) and not list(Path().iterdir())


def test_list_shows_every_environment(command):
    assert set(ej.envs.names()) <= set(command("list")[1].split())


def test_a_key_given_twice_describes_both(command):
    _, out, _ = command("describe gridworld -e map=S.G -e success=1 -e horizon=2 -e horizon=3 --out here")
    assert re.findall(r"V\* = (\S+)", out) == ["0", "1"] and Path("here/model.png").exists()


def test_a_users_names_are_printed_as_they_are(command):
    ej.MDP.from_arrays(np.ones((1, 1, 1)), [0], 1, name="[/bold] $x_$", state_names=["[red]:cat:"]).to_file("m.npz")
    status, out, _ = command("describe m.npz")
    assert status == 0 and "[/bold] $x_$" in out and "state [red]:cat:" in out


@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", rb"\u03c0"), ("utf-8", "\u03c0".encode())])
def test_a_name_that_the_output_cannot_encode_is_escaped(command, monkeypatch, encoding, shown):
    Path("m.csv").write_text("state,action,next_state,probability,reward\n\u03c0,go,\u03c0,1,1\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), encoding, write_through=True))
    assert command("describe m.csv -e horizon=3 --no-figure")[0] == 0
    assert shown in printed.getvalue() and b"V* = 3" in printed.getvalue()


def test_an_existing_figure_is_replaced_only_when_asked(command):
    Path("model.png").write_text("precious")
    assert command("describe fork --out .")[0] == 2 and Path("model.png").read_text() == "precious"
    assert command("describe fork --out . --overwrite")[0] == 0 and Path("model.png").stat().st_size > 1000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("chain --env fork", "name one environment"),
        ("--no-figure --out a", "nothing to write"),
        ("--episodes lots", "--episodes is 'lots'"),
        (" ".join(f"-e horizon={n}" for n in range(1, 10)), "add --no-figure"),
    ],
)
def test_a_bad_command_ends_in_one_sentence(command, line, message):
    status, out, error = command(f"describe {line}")
    assert (status, out, error.count("\n")) == (2, "", 1) and message in error


def test_describe_says_what_is_unavailable_and_what_ends(command):
    Path("m.csv").write_text("s,a,to,p,r\nlost,ask,town,1,-1\ntown,walk,home,1,-2\n")
    _, out, _ = command("describe m.csv -e horizon=3 -e discount=0.5 --no-figure")
    assert "- 2 of 6 pairs unavailable\n- ends in state home\n" in out and "V* = -2\n" in out

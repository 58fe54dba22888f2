import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import euler_jax as ej
from euler_jax.cli import output
from tests.support import command as fixtures

command = fixtures.command
QUICK = "run --episodes 2e1 --seeds 3"


def test_run_writes_what_simulate_gives(command):
    status, out, _ = command(
        f"{QUICK} --env River-Swim -e reward_noise=none -a bonus-scale=1 -a bonus_scale=0.1 --out a/b"
    )
    agents = [ej.agents.Euler(), ej.agents.Euler(bonus_scale=0.1)]
    xr.testing.assert_identical(ej.load("a/b/result.nc"), ej.simulate(agents, ej.envs.river_swim(), 20, 3))
    assert Path("a/b/regret.png").read_bytes().startswith(b"\x89PNG")
    assert status == 0 and "20 episodes on river_swim, V* = 3.39726" in out and "guarantee]" in out


@pytest.mark.slow
def test_run_draws_what_it_recorded_for_the_agents_that_have_it(command):
    more = "--agent euler --agent ucbvi --epsilon 0.5 --record reports --record regret_by_pair"
    status, out, _ = command(f"{QUICK} --env chain -e states=3 {more} --out a")
    drawn = {path.name for path in Path("a").glob("*.png")}
    assert status == 0
    assert drawn == {"regret.png", "mistakes.png", "stopping_time.png", "regret_by_pair.png", "bonus_terms.png"}
    assert "a/regret_by_pair.png and a/bonus_terms.png" in out


@pytest.mark.slow
def test_each_run_without_out_gets_a_new_folder(command):
    assert command(QUICK)[0] == command(f"{QUICK} --planned-episodes 1e6 --record visits")[0] == 0
    assert ej.load("results/run-1/result.nc").attrs["planned_episodes"] == 20
    second = ej.load("results/run-2/result.nc")
    assert second.attrs["planned_episodes"] == 10**6 and "visits" in second


@pytest.mark.parametrize(
    ("flags", "folders"), [("", ["results/run-1", "results/run-2"]), ("--out a", ["a", "a/run-1"])]
)
@pytest.mark.slow
def test_two_commands_that_choose_one_folder_both_keep_their_results(command, monkeypatch, flags, folders):
    """The second command begins and ends while the first simulates."""
    simulate = ej.simulate

    def interrupted(*arguments, **options):
        monkeypatch.setattr(ej, "simulate", simulate)
        assert command(f"run --episodes 20 --seeds 2 {flags}")[0] == 0
        return simulate(*arguments, **options)

    monkeypatch.setattr(ej, "simulate", interrupted)
    status, out, _ = command(f"{QUICK} {flags}")
    assert status == 0 and f"Wrote {folders[1]}/result.nc" in out
    assert [ej.load(f"{folder}/result.nc").sizes["seed"] for folder in folders] == [2, 3]


def test_a_folder_that_another_command_is_writing_in_is_not_shared(tmp_path):
    first, second = (output.Destination(tmp_path, "run", ["result.nc"], overwrite=False) for _ in range(2))
    with first.claimed() as one, second.claimed() as other:
        assert (one, other) == (tmp_path, tmp_path / "run-1")
    assert list(tmp_path.iterdir()) == [other]


def test_run_says_how_it_read_the_model(command):
    Path("m.csv").write_text("s,a,to,p,r\nlost,ask,town,1,-1\ntown,walk,home,1,-2\n")
    assert "- 2 of 6 pairs unavailable\n- ends in state home\n" in command(f"{QUICK} --env m.csv -e horizon=3")[1]


@pytest.mark.slow
def test_run_pools_a_sample_of_instances(command):
    sizes = {"states": 3, "actions": 2, "branching": 2, "horizon": 4}
    flags = " ".join(f"-e {name}={size}" for name, size in sizes.items())
    status, out, _ = command(f"run --env garnet {flags} --instances 30 --episodes 10 --out .")
    expected = ej.simulate(ej.agents.Euler(), ej.envs.instances("garnet", 30, **sizes), 10, 1)
    xr.testing.assert_identical(ej.load("result.nc"), expected)
    assert status == 0 and "euler on 30 models" in out and f" {expected['regret'][..., -1].mean().item():.5g} " in out


@pytest.mark.slow
def test_run_shows_when_agents_stop_and_which_never_do(command):
    flags = "-a bonus_scale=0 -a bonus_scale=1 --stop-at 0.5 --record simple_regret --check-bounds everywhere"
    status, out, _ = command(f"run --episodes 20 --seeds 7 {flags} --out .")
    median = ej.load("result.nc")["stopped_at"][0].median().item()
    assert status == 0 and re.search(rf"7 of 7 +{median:.0f} ", out) and re.search(r"0 of 7 +over 20 +over 20 ", out)


@pytest.mark.slow
def test_each_checkpoint_can_be_the_end_of_its_own_run(command):
    assert command(f"{QUICK} --planned-episodes each --checkpoints 5,2e1 --out .")[0] == 0
    assert ej.load("result.nc")["planned_episodes"].values.tolist() == [5, 20]


@pytest.mark.slow
def test_an_option_can_be_for_one_agent(command):
    line = f"{QUICK} --agent euler --agent ucbvi -a delta=0.1 -a euler.delta=0.2 -a ucbvi.bonus_scale=0.5 --out ."
    assert command(line)[0] == 0
    assert ej.load("result.nc")["agent"].values.tolist() == ["euler(delta=0.2)", "ucbvi(delta=0.1, bonus_scale=0.5)"]


@pytest.mark.slow
def test_run_leaps_to_a_trillion_episodes(command):
    status, out, _ = command("run --env fork --leap 0.5 --episodes 1e12 --seeds 2 --out .")
    result = ej.load("result.nc")
    assert status == 0 and "1,000,000,000,000" in out and "leapt at tolerance 0.5" in out
    assert result.attrs["leap"] == 0.5 and result["episode"][-1] == 10**12


def test_a_run_of_hours_is_told_of_leaping_once(capsys):
    for seconds_left, times in ((60, 0), (7200, 1)):
        with output.progress("Try leaping.") as listener:
            for _ in range(100):
                listener(ej.Progress(0.001, seconds_left))
        assert capsys.readouterr().err.count("This will take about 2.0 hours. Try leaping.") == times


@pytest.mark.slow
def test_an_existing_result_is_replaced_only_when_asked(command):
    Path("result.nc").write_text("precious")
    status, _, error = command(f"{QUICK} --out .")
    assert status == 2 and "add --overwrite" in error and Path("result.nc").read_text() == "precious"
    assert command(f"{QUICK} --out . --overwrite")[0] == 0 and "regret" in ej.load("result.nc")


def test_list_shows_names_and_defaults(command):
    status, out, _ = command("list")
    assert status == 0 and all(word in out for word in ("euler", "bonus_scale=1.0", "river_swim", "branching=5"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agent eulr", "did you mean 'euler'"),
        ("--env riverswim", "did you mean 'river_swim'"),
        ("-e horizon=0", "horizon is 0"),
        ("-e horizn=3", "did you mean 'horizon'"),
        ("-a psrl.prior_visits=2", "add --agent psrl"),
        ("--agent euler --agent psrl -a delta=0.1", "psrl has no option 'delta'"),
        ("-a delta", "write it as KEY=VALUE"),
        ("-a bonus_scale=0,1", "bonus_scale is '0,1'"),
        ("--episodes many", "episodes is 'many'"),
        ("--episodes 1e12", "--leap 0.01"),
        ("--leap 0.01 -a tie_break=random", "cannot leap"),
        ("--instances 5", "river_swim has only one instance"),
        ("--env garnet --instances 5 -e states=5 -e states=6", "pools one sample"),
        ("--agent epsilon_greedy --stop-at 0.1", "certificate"),
        ("--check-bounds somewhere", "everywhere"),
        ("--workers 0", "workers is 0"),
        ("--overwrite", "without --out"),
        ("--out /dev/null/inside", "choose another --out"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(command, tmp_path, arguments, message):
    status, out, error = command(f"run {arguments}")
    assert status == 2 and message in error and error.count("\n") == 1
    assert not out and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_a_long_run_without_a_traceback(tmp_path):
    # A background job inherits "ignore SIGINT", so the handler that a terminal would give is put back.
    code = "import signal, runpy; signal.signal(2, signal.default_int_handler); runpy.run_module('euler_jax')"
    line = [sys.executable, "-c", code, "run", "--episodes", "1e7"]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        try:
            while "left" not in (said := job.stderr.readline()):
                assert said, "it ended before it showed progress"
            job.send_signal(signal.SIGINT)
            assert "Traceback" not in job.communicate(timeout=120)[1]
        finally:
            job.kill()
    assert job.returncode == 130 and not list(tmp_path.iterdir())

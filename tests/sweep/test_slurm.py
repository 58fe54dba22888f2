"""The Slurm template, with stand-ins for the command and for scontrol."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="needs bash")
TEMPLATE = Path(__file__).parents[2] / "scripts" / "sweep.sbatch"
PRINT_ARGUMENTS = 'printf "%s\\n" "$@"'


def start(folder, script, task=0, tasks=(0,), step=1):
    for name, text in {"euler-jax": script, "scontrol": 'echo scontrol "$@"'}.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    told = {"ID": task, "MIN": tasks[0], "MAX": tasks[-1], "COUNT": len(tasks), "STEP": step}
    environment = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in told.items()}
    environment |= {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
    command = ["bash", TEMPLATE, "my spec.toml", "$out", "--workers", "2"]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def submit(folder, tasks, step):
    for task in tasks:
        with start(folder, PRINT_ARGUMENTS, task, tasks, step) as job:
            printed = job.communicate(timeout=60)
        yield subprocess.CompletedProcess(job.args, job.returncode, *printed)


@pytest.mark.parametrize(
    ("signals", "status", "requeued"),
    [
        (["SIGUSR1"], 143, True),  # the time limit
        (["SIGUSR1"], 0, False),  # the sweep finished as the signal came
        (["SIGUSR1"], 1, False),  # it could not save
        (["SIGTERM"], 143, False),  # scancel
        (["SIGUSR1", "SIGTERM"], 143, False),  # scancel while it saves
    ],
)
def test_a_task_waits_for_its_sweep_to_save_and_is_requeued_only_at_the_time_limit(tmp_path, signals, status, requeued):
    assert "#SBATCH --signal=B:USR1@" in TEMPLATE.read_text()
    script = f"""
        left={len(signals)}
        trap 'left=$((left - 1))' TERM
        while [ $left -gt 0 ]; do
            [ "$said" = $left ] || {{ said=$left; sleep 0.1; echo listening; }}
            sleep 0.01
        done
        sleep 0.1; echo saved; exit {status}
    """
    with start(tmp_path, script) as job:
        for name in signals:
            assert job.stdout.readline() == "listening\n"
            job.send_signal(getattr(signal, name))
        printed = job.communicate(timeout=60)[0].splitlines()
    assert (job.returncode, printed) == (status, ["saved", "scontrol requeue 42"] if requeued else ["saved"])


@pytest.mark.parametrize("status", [0, 2])
def test_a_task_that_gets_no_signal_ends_as_its_sweep_does(tmp_path, status):
    with start(tmp_path, f"exit {status}") as job:
        assert job.communicate(timeout=60) == ("", "") and job.returncode == status


@pytest.mark.parametrize("tasks", [range(3), range(1, 4), range(0, 5, 2), range(7, 8)], ids=str)
def test_evenly_spaced_tasks_share_all_the_parts(tmp_path, tasks):
    assert [done.stdout.splitlines() for done in submit(tmp_path, tasks, tasks.step)] == [
        ["sweep", "my spec.toml", "--out", "$out", "--shard", f"{part}/{len(tasks)}", "--workers", "2"]
        for part in range(len(tasks))
    ]


@pytest.mark.parametrize(("tasks", "step"), [((3, 7), 1), ((1, 3, 5, 20), 2)])
def test_every_task_of_an_array_with_gaps_refuses(tmp_path, tasks, step):
    for done in submit(tmp_path, tasks, step):
        assert (done.returncode, done.stdout) == (2, "") and "has gaps; submit a whole range" in done.stderr

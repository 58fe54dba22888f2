"""The Slurm template, with a stand-in for the command that prints its arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
TEMPLATE = Path(__file__).parents[2] / "scripts" / "sweep.sbatch"


def submit(folder, tasks, step):
    (stand_in := folder / "euler-jax").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    stand_in.chmod(0o755)
    for task in tasks:
        told = {"ID": task, "MIN": tasks[0], "MAX": tasks[-1], "COUNT": len(tasks), "STEP": step}
        environment = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in told.items()}
        environment["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
        command = ["bash", TEMPLATE, "my spec.toml", "$out", "--workers", "2"]
        yield subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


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

"""The cuda backend's kernels as NVIDIA's assembler sees them, and EULER in hand-written CUDA: the speed to match."""

import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import euler_jax as ej
from benchmarks.measure import CASES, header, river_swim, row
from benchmarks.yardstick import outcome_lists
from euler_jax.compiler.ptx import Kernel
from euler_jax.engine.cuda import CudaBackend
from euler_jax.engine.devices import pinned_settings
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions

ARCHITECTURES = ("sm_75", "sm_90", "sm_100")
_ROOM = 227 * 1024  # a block's shared memory on an H100
_YARDSTICK_BLOCKS = {True: ((0, 64), (1, 32), (1, 16)), False: ((1, 8), (1, 4))}  # (team, runs), by whether it is small


def kernels() -> Iterator[tuple[str, Kernel]]:
    euler, (_, _, sparse, dense) = ej.agents.Euler(), CASES.values()
    garnets = ej.envs.instances("garnet", 32, states=12, actions=3, branching=4, horizon=8)
    yield "small", _kernel(euler, [river_swim()])
    yield "sparse", _kernel(euler, [sparse()])
    yield "dense", _kernel(euler, [dense()])
    yield "many_instances", _kernel(euler, list(garnets))
    for rival in ("ubev", "q_learning", "psrl"):
        yield rival, _kernel(ej.agents.make(rival), [river_swim()])
    yield "leaping", _kernel(euler, [river_swim()], leap=0.01)


def _kernel(agent: ej.agents.Agent, mdps: list[ej.MDP], leap: float | None = None) -> Kernel:
    options = RunOptions.checked(1, leap=leap, backend="cuda")
    (group,) = Job({agent.label: agent}, Instances.of(mdps), np.arange(1), options, "gpu").groups
    backend = group.backend
    assert isinstance(backend, CudaBackend)
    batch = group.pack(range(len(mdps)), group.layout, 1).batch
    with pinned_settings(x64=options.mode.leaps):
        return backend.write_kernel(*backend.arguments(batch, backend.blank(batch)), _ROOM)


def write_ptx(folder: Path) -> bool:
    """Write each kernel, and say whether ptxas takes them all, if it is there to ask."""
    folder.mkdir(parents=True, exist_ok=True)
    assembler = _program("ptxas")
    header("kernel", "runs x threads", "shared memory", *(f"{name}: registers, spilled" for name in ARCHITECTURES))
    taken = True
    for name, kernel in kernels():
        (path := folder / f"{name}.ptx").write_bytes(kernel.ptx)
        cells = [_assembled(assembler, path, each) if assembler else "no ptxas" for each in ARCHITECTURES]
        taken &= not any(cell.startswith("FAILED") for cell in cells)
        row(name, f"{kernel.block.runs} x {kernel.block.members}", f"{kernel.shared_bytes / 1024:.0f} kB", *cells)
    return taken


def _assembled(assembler: str, path: Path, architecture: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        command = [assembler, "--verbose", f"--gpu-name={architecture}", f"--output-file={scratch}/kernel.cubin", path]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        return "FAILED " + " ".join(done.stderr.split())[:200]
    registers, spilled = (
        re.findall(pattern, done.stderr) for pattern in (r"Used (\d+) reg", r"(\d+) bytes spill stores")
    )
    return f"{registers[0]}, {sum(map(int, spilled))} B"


def _program(name: str) -> str | None:
    """Find one of NVIDIA's programs, in a toolkit or in the wheel that JAX's plug-in installs."""
    wheel = Path(sysconfig.get_path("purelib"), "nvidia")
    return shutil.which(name) or next(map(str, wheel.glob(f"*/bin/{name}")), None)


def build_yardsticks(mdp: ej.MDP, folder: Path, architecture: str = "native") -> list[Path]:
    """Build a program for each block size that suits the model. There are none without a toolkit."""
    if not shutil.which("nvcc"):
        return []
    successors, probabilities, rewards = outcome_lists(mdp)
    defined: dict[str, Any] = dict(zip("SAMH", (*successors.shape, mdp.horizon), strict=True))
    defined |= {"V_STAR": f"{ej.solve(mdp).start_value:.9e}f", "NEXT": "{" + ",".join(map(str, successors.flat)) + "}"}
    for name, table in (("PROB", probabilities), ("REWARD", rewards)):
        defined[name] = "{" + ",".join(f"{number:.9e}f" for number in table.flat) + "}"
    builds = {}
    for team, runs in _YARDSTICK_BLOCKS[mdp.actions == 2 and mdp.states <= 16]:
        home = Path(tempfile.mkdtemp(dir=folder))
        lines = (f"#define {name} {value}\n" for name, value in (defined | {"TEAM": team, "R": runs}).items())
        (home / "model.h").write_text("".join(lines), encoding="utf-8")
        flags = "-O3", "--use_fast_math", f"-arch={architecture}", f"-I{home}"
        source = Path(__file__).with_name("yardstick.cu")
        builds[home / "yardstick"] = subprocess.Popen(["nvcc", *flags, source, "-o", home / "yardstick"])
    return [program for program, build in builds.items() if not build.wait()]


def best_yardstick(programs: list[Path], runs: int, episodes: int) -> tuple[float, float] | None:
    """Return the best rate, and that program's mean regret. A block may be too large for the card."""
    done = (
        subprocess.run([each, str(runs), str(episodes)], capture_output=True, text=True, check=False)
        for each in programs
    )
    found = [each.stdout.split() for each in done if not each.returncode]
    return max(((float(words[2]), float(words[3])) for words in found), default=None)

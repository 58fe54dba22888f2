"""Set up .venv in this checkout, then run the tests or an `euler-jax` command in it. It needs only Python.

python3 scripts/launch.py run [OPTIONS]
python3 scripts/launch.py test [PYTEST OPTIONS]
"""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Install the package, unless this same pyproject.toml has been installed already."""
    project = (ROOT / "pyproject.toml").read_bytes()
    installed = ENVIRONMENT / f"installed{extras}.toml"
    if installed.exists() and installed.read_bytes() == project:
        return
    print(f"Installing into {ENVIRONMENT}", file=sys.stderr, flush=True)
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"]):
        sys.exit("error: the installation failed; pip's message is above")
    installed.write_bytes(project)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before pip can say so)
        sys.exit("error: euler_jax needs Python 3.11 or later")
    testing = arguments[:1] == ["test"]
    install("[test]" if testing else "")
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child too, which handles it
    if testing:
        # With work stealing a process keeps to neighbouring tests, which share their compiled programs.
        parallel = "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"
        return subprocess.call([PYTHON, "-m", "pytest", *parallel, *arguments[1:]], cwd=ROOT)
    return subprocess.call([PYTHON, "-m", "euler_jax", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

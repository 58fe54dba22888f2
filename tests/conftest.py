import os
import subprocess
import sys

import matplotlib
import pytest

matplotlib.use("agg")


@pytest.fixture
def python(tmp_path):
    """Runs code in a new interpreter, outside the checkout, and gives what it printed."""

    def run(code, **environment):
        done = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run

"""Test each claim of the EULER paper by simulation. See docs/paper.md, or give --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from experiments.claims import CLAIMS
from experiments.harness.command import main
from experiments.studies import STUDIES

if __name__ == "__main__":
    sys.exit(main(CLAIMS, STUDIES, processes=2))

"""The manual's example of a `Learner` on a live Gymnasium environment, run as it is printed."""

import re
from pathlib import Path


def test_the_learner_in_the_manual_finds_the_goal():
    page = (Path(__file__).parents[1] / "docs" / "models.md").read_text(encoding="utf-8")
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "ej.Learner" in code)
    names = {}
    exec(example, names)
    assert sum(names["returns"][:10]) == 0 and sum(names["returns"][-100:]) > 90

"""Files that earlier releases stored still open. Those releases wrote the fixtures."""

import json
import shutil
from pathlib import Path

import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import results

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", ["paused_exact_v1", "paused_leaping_v1"])
def test_a_paused_sweep_goes_on_from_its_snapshots(name, tmp_path, monkeypatch, caplog):
    """The libraries' versions are set to those of the snapshots, which would otherwise be left aside.

    The exact sweep's Q-learning began on JAX, where it stays, although "auto" now gives it the kernel.
    """
    folder = shutil.copytree(FIXTURES / name, tmp_path / "sweep")
    versions = json.loads((folder / "versions.json").read_text(encoding="utf-8"))
    monkeypatch.setattr(results, "versions", lambda: versions)
    assert list(folder.glob("snapshots/*.npz"))
    assert ej.sweep.run(folder / "spec.toml", folder, progress=False).complete and "starts again" not in caplog.text
    ej.sweep.run(folder / "spec.toml", tmp_path / "afresh", progress=False)
    gone_on, afresh = ej.load(folder), ej.load(tmp_path / "afresh")
    xr.testing.assert_allclose(gone_on.reset_coords(drop=True), afresh.reset_coords(drop=True), rtol=1e-4)
    assert afresh.attrs["backend"] == "fused"
    assert gone_on.attrs["backend"] == ("fused, jax" if "exact" in name else "fused")


def test_a_general_agents_learner_opens():
    """Q-learning with no bonus saw arm 1 pay 0.8 and arm 0 pay 0.2. Its first step has a learning rate of 1."""
    learner = ej.Learner.load(FIXTURES / "general_learner_v1.nc")
    plan = learner.plan()
    assert (learner.observed, plan.policy.item(), plan.upper[0].item()) == (2, 1, pytest.approx(0.8))

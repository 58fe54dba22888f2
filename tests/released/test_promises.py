"""Programs, seeds and files of every release go on working. The expected values were recorded by those releases."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax import results
from tests.released import pins

FIXTURES = Path(__file__).parents[1] / "fixtures"
BITS = pins.stored("bits")


def accepts_the_same_calls(old, new):
    by_position = [[each for each in listed if not each.startswith("*")] for listed in (old, new)]
    kept = all(any(each in (same, same.partition("=")[0]) for same in new) for each in old)
    in_order = all(now.startswith(then) for then, now in zip(*by_position, strict=False))
    optional = all("=" in each or "..." in each for each in set(new) - set(old))
    return kept and in_order and optional


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        (["a", "b=1", "*c=2", "*d=3"], True),
        (["a=0", "b=1", "*c=2"], True),
        (["a", "b=1", "*c=2", "*d"], False),
        (["a", "d=0", "b=1", "*c=2"], False),
        (["a", "b=5", "*c=2"], False),
        (["a", "b=1"], False),
    ],
)
def test_a_signature_may_only_gain_defaults_and_optional_parameters(new, accepted):
    assert accepts_the_same_calls(["a", "b=1", "*c=2"], new) == accepted


def test_every_released_name_takes_the_calls_that_it_took():
    now = pins.names()
    released = pins.stored("names").items()
    assert not [name for name, old in released if name not in now or not accepts_the_same_calls(old, now[name])]


def test_models_and_sweeps_keep_their_hashes():
    """The inventory's chances come from NumPy's exp, which rounds otherwise with AVX-512. The release had both."""
    with_avx512 = "model inventory", "e110eb70ba312204fc9b1520ded84d940b444ea9e4dd32cd300e97a3d30a5f34"
    now, released = pins.hashes(), pins.stored("hashes")
    if with_avx512 in now.items():
        released.update([with_avx512])
    assert now.items() >= released.items()


@pytest.mark.parametrize("case", sorted({key.partition(":")[0] for key in BITS}))
@pytest.mark.slow
def test_a_seed_keeps_its_bits(case):
    """Where no bits were recorded for this processor and version of JAX, rounding may flip a tie in a few runs."""
    played = pins.curves(case)
    if recorded := BITS.get(f"{case}: {pins.platform(case)}"):
        assert pins.digest(played) == recorded
    assert np.isclose(played[0, :, -1], BITS[f"{case}: final regrets"], rtol=1e-4, atol=1e-3).mean() > 0.5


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

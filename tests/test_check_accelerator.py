"""The command that checks a card, and the kernels as NVIDIA's assembler takes them."""

import re
from pathlib import Path

import check_accelerator
import jax
import numpy as np
import pytest
from benchmarks import cards as assembler

import euler_jax as ej
from tests.models import small
from tests.support.cards import EULER, cards

SCRIPT = Path(check_accelerator.__file__)


@pytest.mark.slow
def test_ptxas_takes_every_kernel_and_may_change_no_rounding(tmp_path, capsys):
    """ptxas may fuse a product and a sum that have no rounding mode. The other two words mean an inexact result."""
    assert assembler.write_ptx(tmp_path)
    texts = [path.read_text() for path in tmp_path.glob("*.ptx")]
    assert len(set(texts)) == 8
    small, sparse = ((tmp_path / f"{name}.ptx").read_text() for name in ("small", "sparse"))
    assert ".minnctapersm 3" in small and ".minnctapersm 1" in sparse and "sqrt.rn.f32" in small
    for text in texts:
        assert ".maxntid" in text and ".minnctapersm" in text
        assert not re.search(r"sqrt\.rn\.f32\s+%", text), "a root of 0 would take the slow path"
        assert "fma.rn.f" in text and not re.search(
            r"\b(add|sub|mul|div)\.f(32|64)|\.approx|\.ftz|\.full|\bcall\b", text
        )
    if "no ptxas" in (printed := capsys.readouterr().out):
        pytest.skip("ptxas is not installed")
    assert len(re.findall(r"\| \d+, \d+ B", printed)) == 8 * 3
    blocks = re.findall(r"(\d+) x (\d+) \|(.*)", printed)
    assert len(blocks) == 8
    for runs, members, cells in blocks:
        registers = max(map(int, re.findall(r"(\d+), \d+ B", cells)))
        assert registers * int(runs) * int(members) <= 65_536, "a block would not fit a multiprocessor's registers"
    (broken := tmp_path / "broken.ptx").write_text(texts[0].replace("fma.rn", "fma.no"))
    assert assembler._assembled(assembler._program("ptxas"), broken, "sm_90").startswith("FAILED")


@pytest.mark.slow
def test_the_check_of_a_card_passes_on_a_sound_one_and_fails_on_another(capsys):
    def check(**machine):
        with cards(2, **machine):
            return check_accelerator.check("cuda", check_accelerator.cases(True, "cuda", leaps=False))

    def halved(source):
        return source.replace("fdiv", "fmul", 1)

    assert check() and "| RiverSwim | yes | 100.0% | 0.0 | yes | yes |" in capsys.readouterr().out
    assert not check(edit=halved) and "FAILED: the cuda backend gave other numbers" in capsys.readouterr().out


@pytest.mark.slow
def test_both_backends_are_timed(capsys, monkeypatch):
    def simulate(*arguments, backend, real=ej.simulate, **options):
        with jax.default_device(jax.devices("cpu")[0] if backend == "jax" else None):
            return real(*arguments, backend=backend, **options)

    monkeypatch.setattr(ej, "simulate", simulate)
    with cards():
        check_accelerator.benchmark(["cuda", "jax"], True, None)
    assert re.search(r"\| RiverSwim S=6 H=20 \| 64 \| [\d,]+ \| [\d,]+ \| [\d.]+ \| [\d.]+ \|", capsys.readouterr().out)


@pytest.mark.slow
def test_it_passes_on_simulated_devices_without_the_libraries_for_files_and_sweeps(python):
    """Its time for timings has run out, and yet no check is left out."""
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["h5netcdf", "h5py", "pydantic", "gymnasium", "distributed"]))
sys.path.insert(0, {str(SCRIPT.parent)!r})
sys.argv = ["check_accelerator.py", "--quick"]
import check_accelerator
check_accelerator.TIMING_SECONDS = -1
sys.exit(check_accelerator.main())
"""
    out = python(code, JAX_PLATFORMS="cpu")
    assert "8 x cpu (NO ACCELERATOR" in out and "| RiverSwim, leaping | yes | 100.0% | 0.0 | yes | yes |" in out
    assert "not timed, for lack of time" in out and "The quick checks of jax passed." in out


def test_it_sees_a_bias_but_not_other_noise():
    errors_apart = check_accelerator.errors_apart
    result = ej.simulate(EULER, small(), 30, 2000)
    one, other = result.isel(seed=slice(1000)), result.isel(seed=slice(1000, None))
    assert errors_apart(one, one) == 0 and 0 < errors_apart(one, other) < 5
    assert errors_apart(one.assign(regret=one["regret"] * 1.001), one) > 5
    assert errors_apart(one.assign(upper=one["upper"] * np.nan), one) == np.inf

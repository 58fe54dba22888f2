import numpy as np
import pytest
import xarray as xr

import euler_jax as ej


def test_confidence_band_is_students_interval():
    """Mean 3, standard error sqrt(2.5 / 5), and t = 2.776445 from the tables."""
    band = ej.stats.confidence_band(xr.DataArray([1.0, 2, 3, 4, 5], dims="seed"))
    assert [band[name].item() for name in ("low", "centre", "high")] == pytest.approx([1.036757, 3, 4.963243])


def test_one_run_has_no_interval():
    band = ej.stats.confidence_band(xr.DataArray([7.0], dims="seed"))
    assert band["centre"] == 7 and np.isnan(band["low"])


def test_quantile_band_stays_within_the_runs():
    band = ej.stats.quantile_band(xr.DataArray([0.0] * 9 + [100], dims="seed"), level=0.9)
    assert [band[name].item() for name in ("low", "centre", "high")] == pytest.approx([0, 0, 55])


def test_a_level_in_percent_is_refused():
    with pytest.raises(ej.InputError, match="level is 95"):
        ej.stats.confidence_band(xr.DataArray([1.0, 2], dims="seed"), level=95)

import io

import matplotlib
import matplotlib.pyplot as plt
import pytest
import xarray as xr

import euler_jax as ej

RESULT = xr.Dataset({"regret": ("episode", [1.0, 2.0])}, {"episode": [1, 2], "agent": "a", "instance": "m"})


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


@pytest.mark.parametrize(("width", "points"), [("column", 234), ("page", 486), (2, 144)])
def test_a_pdf_has_the_width_asked_for_and_truetype_fonts(width, points):
    with ej.plots.paper(width):
        ej.plots.regret(RESULT, log=True).figure.savefig(file := io.BytesIO(), format="pdf")
    pdf = file.getvalue()
    assert f"/MediaBox [ 0 0 {points} ".encode() in pdf and b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_the_legend_lies_below_the_axis_and_within_the_figure():
    with ej.plots.paper():
        (ax := ej.plots.regret(RESULT)).figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0


def test_a_users_own_lines_differ_in_grey():
    with ej.plots.paper():
        lines = plt.subplots()[1].plot([range(5)] * 2)
    assert len({str(line._unscaled_dash_pattern) for line in lines}) == 5


def test_all_is_as_before_after_the_block_even_if_it_fails():
    before = dict(matplotlib.rcParams)
    with pytest.raises(KeyError), ej.plots.paper():
        raise KeyError
    assert dict(matplotlib.rcParams) == before and ej.plots.regret(RESULT).figure.get_figwidth() == 5.5


@pytest.mark.parametrize(("width", "told"), [("colum", "did you mean 'column'"), (234, "width is 234")])
def test_a_bad_width_is_named(width, told):
    with pytest.raises(ej.InputError, match=told), ej.plots.paper(width):
        pass

"""With two runs a and b, the 95% t interval is the mean ± 12.706 |a - b| / 2."""

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej


def runs(agents, name="regret"):
    return xr.DataArray(list(agents.values()), {"agent": list(agents)}, ("agent", "seed"), name)


def entries(text):
    return [line.split(" | ")[-1].removesuffix(" |") for line in text.splitlines()[2:]]


def test_ties_with_the_best_are_judged_in_pairs():
    values = runs({"best": [10, 12], "always behind": [11, 13], "tied": [10, 14]})
    assert entries(ej.stats.table(values)) == ["**11 ± 13**", "12 ± 13", "**12 ± 25**"]
    assert entries(ej.stats.table(values[:2], best="highest")) == ["11 ± 13", "**12 ± 13**"]
    assert entries(ej.stats.table(values[:1], level=0.5)) == ["**11.0 ± 1.0**"]


def test_a_table_has_the_last_checkpoint_a_column_an_instance_and_the_caveats():
    values = runs({"a": [1.0], "b": [2.0]}).assign_coords(caveat=("agent", ["", "no guarantee"]))
    values = values * xr.DataArray([1, -1], {"instance": ["x", "y"]}) * xr.DataArray([1, 1000], {"episode": [1, 2]})
    assert ej.stats.table(values, format="latex").splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\hline",
        r"agent & x & y \\",
        r"\hline",
        r"a & \textbf{\boldmath 1,000} & $-$1,000 \\",
        r"b {[}no guarantee{]} & 2,000 & \textbf{\boldmath $-$2,000} \\",
        r"\hline",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("pair", "written"),
    [
        ([0.1234, 0.1236], "0.1235 ± 0.0013"),
        ([17_000, 17_100], "17,050 ± 635"),
        ([3.9e8, 3.902e8], "(3.901 ± 0.013)e8"),
        ([2e-5, 2.02e-5], "(2.01 ± 0.13)e-5"),
        ([7070, 7070], "7,070 ± 0"),
        ([0, 0], "0 ± 0"),
    ],
)
def test_a_mean_has_the_digits_that_its_interval_allows(pair, written):
    assert entries(ej.stats.table(runs({"a": pair}))) == [f"**{written}**"]


def test_a_missing_run_is_a_dash_and_never_the_best():
    assert entries(ej.stats.table(runs({"a": [0, np.nan], "b": [5, 5]}, "mistakes"))) == ["—", "**5.000 ± 0**"]
    assert entries(ej.stats.table(runs({"a": [np.nan, 1]}))) == ["—"]


def test_labels_stay_text():
    values = runs({"*a_b* | $x$\n<i> & 5% \\ __λ--": [1]})
    assert r"| \*a_b\* \| \$x\$ \<i\> \& 5% \\ \_\_λ-- |" in ej.stats.table(values)
    latex = r"{*}a\_b{*} \textbar{} $\$$x$\$$ \ensuremath{<}i\ensuremath{>} \& 5\% {\textbackslash} \_\_"
    assert latex + r"\ensuremath{\lambda}-{}- &" in ej.stats.table(values, format="latex")


def test_signs_that_pdflatex_lacks_in_text_are_set_as_mathematics():
    """The second label has a loose accent, a bell and a space of no width."""
    lines = ej.stats.table(runs({"Δ≤10⁻³±µ": [1], "e\u0301\a\u200b": [2]}), format="latex").splitlines()
    assert lines[4].startswith(r"\ensuremath{\Delta}\ensuremath{\leq}10\ensuremath{^-}$^3$\ensuremath{\pm}$\mu$ &")
    assert lines[5].startswith("\xe9 &")


@pytest.mark.parametrize(
    ("values", "options", "told"),
    [
        (runs({"a": [1]}), {"format": "latx"}, "did you mean 'latex'"),
        (runs({"a": [1]}).mean("agent"), {}, "a row for each agent"),
        (runs({"a": [1]}).expand_dims(instance=2, epsilon=2), {}, "both instance and epsilon"),
    ],
)
def test_what_makes_no_table_is_named(values, options, told):
    with pytest.raises(ej.InputError, match=told):
        ej.stats.table(values, **options)

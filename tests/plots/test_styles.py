import json

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import euler_jax as ej


def result(kinds, instances=1):
    """What a figure needs of a result whose agents have these labels and names."""
    regret = xr.DataArray(np.ones((len(kinds), instances, 2, 3)), dims=("agent", "instance", "seed", "episode"))
    settings = json.dumps({"agents": {label: {"name": name} for label, name in kinds.items()}})
    coords = {"agent": list(kinds), "instance": list(map(str, range(instances))), "episode": [1, 2, 3]}
    return xr.Dataset({"regret": regret}, coords, {"settings": settings})


def drawn(runs):
    lines = ej.plots.regret(runs, Figure().subplots()).lines
    return [(line.get_color(), line.get_marker(), str(line._unscaled_dash_pattern)) for line in lines]


def test_an_agent_keeps_its_style_under_any_label_and_in_any_company():
    alone, among = drawn(result({"psrl": "psrl"})), drawn(result({"a": "euler", "b": "own", "mine": "psrl"}))
    assert alone[0] == among[2] and alone[0][0] == ej.plots.style("psrl")["color"]


def test_selecting_agents_changes_no_style():
    runs = result({"a": "euler", "b": "euler", "c": "euler", "d": "ucbvi"})
    assert len({colour for colour, *_ in drawn(runs)}) == 4
    assert drawn(runs.sel(agent=["c", "d"])) == drawn(runs)[2:]


@pytest.mark.parametrize(
    "runs",
    [
        result({name: name for name in ej.agents.names()}),
        result({str(index): "euler" for index in range(30)}),
        result({str(index): "euler" for index in range(80)}).isel(agent=slice(None, None, 4)),
        result({"a": "euler", "b": "ucbvi"}, instances=4),
        result({"a": "euler", "b": "euler_gp"}, instances=2),
        result({"a": "euler", "b": "strong_euler"}, instances=2),
        result({"a": "euler"}, instances=20),
    ],
)
def test_curves_differ_in_grey(runs):
    styles = drawn(runs)
    assert len({style[1:] for style in styles}) == len(styles)


def test_every_agent_has_a_style_of_its_own():
    assert len({str(ej.plots.style(name)) for name in ej.agents.names()}) == len(ej.agents.names())


@pytest.mark.parametrize(("agents", "instances"), [(1, 1), (7, 1), (30, 1), (2, 3), (2, 6)])
def test_agents_of_your_own_look_like_no_built_in_one_nor_like_each_other(agents, instances):
    styles = drawn(result({str(index): f"mine{index}" for index in range(agents)}, instances))
    assert not {colour for colour, *_ in styles} & {ej.plots.style(name)["color"] for name in ej.agents.names()}
    assert len({style[1:] for style in styles}) == agents * instances
    assert len({colour for colour, *_ in styles}) >= min(agents, 7)


def test_an_unknown_agent_has_no_style():
    with pytest.raises(ej.InputError, match="did you mean 'euler'"):
        ej.plots.style("eular")

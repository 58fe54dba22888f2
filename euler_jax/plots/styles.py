"""Colours, dashes and markers that stay with their agent from figure to figure."""

import itertools
import json
from collections.abc import Collection, Iterator
from typing import Any

import xarray as xr
from matplotlib import rcsetup

from euler_jax import checks

Style = dict[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey. No two styles share dash and marker.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
# For other agents: wine, olive, indigo, teal, brown, purple and dark green.
_SPARE_COLOURS = ("#882255", "#999933", "#332288", "#44AA99", "#8C510A", "#AA4499", "#117733")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_DASHES = ("solid", (0, (5, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (1, 1)), (0, (7, 1.2, 1, 1.2, 1, 1.2)))
_STYLES = len(_MARKERS) * len(_DASHES)
# The first eight all leap and are often drawn together, so they have a colour each. A new kind goes last.
_KINDS = (
    *("euler", "ucbvi", "orlc", "epsilon_greedy", "ucrl2", "ubev", "ubev_s", "strong_euler"),
    *("euler_gp", "monotone_ucbvi", "q_learning", "ucbmq", "greedy_ucbvi", "mvp", "psrl", "rlsvi", "policy_gradient"),
    *("rand_ql", "opsrl", "eqo", "ucb_advantage"),
)


def style(name: str) -> Style:
    """The `color`, `linestyle` and `marker` of one of `agents.names()`, as in `ax.plot(x, y, **style("euler"))`."""
    return _numbered(_KINDS.index(checks.choice("agent", name, _KINDS)))


def curve_styles(result: xr.Dataset, instances: int) -> list[Style]:
    """A style for each agent on each instance. While there are dashes enough, they tell the instances apart."""
    styles = [_numbered(number) for number in _agent_numbers(result)]
    if instances == 1:
        return styles
    distinct = all(len({each[key] for each in styles}) == len(styles) for key in ("color", "marker"))
    if instances <= len(_DASHES) and distinct:
        return [each | {"linestyle": dash} for each in styles for dash in _DASHES[:instances]]
    return spare_styles(len(styles) * instances)


def spare_styles(count: int) -> list[Style]:
    """For curves that are not one agent's."""
    return [_numbered(number) for number in itertools.islice(_spare(()), count)]


def cycle() -> Any:
    """For a user's own lines: each has its own colour, and five in a row differ in their dashes."""
    dashes = list(itertools.islice(itertools.cycle(_DASHES), len(_COLOURS)))
    return rcsetup.cycler(color=_COLOURS, linestyle=dashes)


def _numbered(number: int) -> Style:
    colours, place = (_COLOURS, number) if number < len(_KINDS) else (_SPARE_COLOURS, number - len(_KINDS))
    return {
        "color": colours[place % len(colours)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
    }


def _spare(taken: Collection[int]) -> Iterator[int]:
    """Styles in the spare colours: with a dash and marker of no built-in agent, and then of those not `taken`."""
    borrowed = (_STYLES + number for number in reversed(range(len(_KINDS))) if number not in taken)
    return itertools.cycle([*range(len(_KINDS), _STYLES), *borrowed])


def _agent_numbers(result: xr.Dataset) -> list[int]:
    """The first agent of each kind has that kind's style, and the others get spare ones.

    The result's settings still list the agents that a selection has dropped, so selecting changes no style.
    """
    recipes = json.loads(result.attrs.get("settings", "{}")).get("agents", {})
    labels = [str(label) for label in result["agent"].values]
    kinds = {label: "own " * recipe.get("own", False) + recipe["name"] for label, recipe in recipes.items()}
    kinds |= {label: label for label in labels if label not in kinds}
    numbers = _assign(kinds)
    if len({numbers[label] for label in labels}) < len(set(labels)):
        numbers = _assign({label: kinds[label] for label in labels})
    return [numbers[label] for label in labels]


def _assign(kinds: dict[str, str]) -> dict[str, int]:
    unclaimed = {name: number for number, name in enumerate(_KINDS)}
    numbers = {label: unclaimed.pop(kind) for label, kind in kinds.items() if kind in unclaimed}
    spare = _spare(numbers.values())
    return numbers | {label: next(spare) for label in kinds if label not in numbers}

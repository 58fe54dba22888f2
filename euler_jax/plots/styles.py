"""Choose the colour, dash, marker and label that tell each curve from the others."""

import itertools
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import xarray as xr
from matplotlib import rcsetup
from matplotlib.axes import Axes

from euler_jax import checks

Style = dict[str, Any]
Runs = xr.Dataset | xr.DataArray

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a grey. No two styles share dash and marker.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
# For other agents: wine, olive, indigo, teal, brown, purple and dark green.
_SPARE_COLOURS = ("#882255", "#999933", "#332288", "#44AA99", "#8C510A", "#AA4499", "#117733")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_DASHES = ("solid", (0, (5, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (1, 1)), (0, (7, 1.2, 1, 1.2, 1, 1.2)))
_STYLES = len(_MARKERS) * len(_DASHES)
# The first eight agents are often drawn together, so each has its own colour. Add a new agent at the end.
_KINDS = (
    *("euler", "ucbvi", "orlc", "epsilon_greedy", "ucrl2", "ubev", "ubev_s", "strong_euler"),
    *("euler_gp", "monotone_ucbvi", "q_learning", "ucbmq", "greedy_ucbvi", "mvp", "psrl", "rlsvi", "policy_gradient"),
    *("rand_ql", "opsrl", "eqo", "ucb_advantage", "bpi_ucrl", "bpi_ucbvi", "rf_express", "kl_ucrl"),
)
_RECOLOURED = {"kl_ucrl": "#CC79A7"}  # By its position it would share a colour with EULER, its usual rival.
_BETWEEN_OPTIONS = re.compile(r", (?![^(\[{]*[)\]}])")  # a comma that is inside no brackets


def style(name: str) -> Style:
    """Return a built-in agent's style, for a figure of your own.

    Args:
        name: One of `agents.names()`.

    Returns:
        The keywords `color`, `linestyle` and `marker`, as in `ax.plot(x, y, **style("euler"))`.

    Example:
        >>> import euler_jax as ej
        >>> ej.plots.style("euler")
        {'color': '#0072B2', 'linestyle': 'solid', 'marker': 'o'}
    """
    return _numbered(_KINDS.index(checks.choice("agent", name, _KINDS)))


def curve_styles(result: Runs, instances: int, ax: Axes | None = None) -> list[Style]:
    """Choose a style for each agent on each instance. None repeats the colour and marker of a line already on `ax`.

    On several instances, the colour shows the agent and the dash shows the instance. Beyond five instances, dashes and
    markers do so together, or colours too if there is only one agent.
    """
    drawn = [(line.get_color(), line.get_marker()) for line in ax.lines] if ax else []
    styles = [_numbered(number) for number in _agent_numbers(result)]
    if instances > len(_DASHES) and len(styles) == 1:
        styles, instances = spare_styles(instances), 1
    if instances == 1 and not any((each["color"], each["marker"]) in drawn for each in styles):
        return styles
    colours = _made_distinct([each["color"] for each in styles], _SPARE_COLOURS + _COLOURS, [c for c, _ in drawn])
    markers = _made_distinct([each["marker"] for each in styles], _MARKERS, [marker for _, marker in drawn])
    if instances == 1:
        return [each | {"color": c, "marker": m} for each, c, m in zip(styles, colours, markers, strict=True)]
    if instances <= len(_DASHES) and len(set(markers)) == len(markers):
        pairs = zip(colours, markers, strict=True)
        return [{"color": c, "linestyle": dash, "marker": m} for c, m in pairs for dash in _DASHES[:instances]]
    return [_numbered(number) | {"color": colours[number // instances]} for number in range(len(styles) * instances)]


def full_labels(result: Runs, dim: str) -> list[str]:
    """List the labels of the agents or instances, each with every option that another of its kind shows.

    A label leaves out options at their default. Beside "euler(delta=0.1)", "euler" becomes "euler(delta=0.05)".
    """
    labels = [str(label) for label in result[dim].values]
    parsed = [re.fullmatch(r"(\w+)(?:\((\w+=.*)\))?", label) for label in labels]
    kinds = [match[1] if match else None for match in parsed]
    shown = [_shown_options(match[2]) if match and match[2] else {} for match in parsed]
    recipes = _recipes(result, dim) if any(shown) else {}
    for index, (label, kind, own) in enumerate(zip(labels, kinds, shown, strict=True)):
        wanted = {name: None for other, names in zip(kinds, shown, strict=True) if other == kind for name in names}
        options = recipes.get(label, {}).get("options", {})
        added = {}
        for name in wanted.keys() - own.keys():
            value = options.get(name)
            # A joined result has only the first part's recipes, and a size of None is worked out by the model.
            for held in (result.coords.get(key) for key in (f"{dim}_{name}", name)):
                if value is None and held is not None and held.dims == (dim,) and held[index].notnull():
                    value = held[index].item()
            if (value is not None or name in options) and not isinstance(value, dict):
                added[name] = f"{name}={value}"
        if added:
            texts = own | added
            labels[index] = f"{kind}({', '.join(texts[name] for name in {**options, **wanted} if name in texts)})"
    return labels


def _shown_options(text: str) -> dict[str, str]:
    """Split "a=1, b=(2, 3)" into each option's text, by its name."""
    return {option.partition("=")[0]: option for option in _BETWEEN_OPTIONS.split(text)}


def _recipes(result: Runs, dim: str) -> dict[str, Any]:
    return json.loads(result.attrs.get("settings", "{}")).get(f"{dim}s", {})


def _made_distinct(wanted: list[Any], spare: Collection[Any], taken: list[Any]) -> list[Any]:
    """Replace each item that is taken, or that repeats an earlier one, with a spare one while those last."""
    free = (item for item in spare if item not in wanted and item not in taken)
    return [next(free, item) if item in taken + wanted[:index] else item for index, item in enumerate(wanted)]


def spare_styles(count: int) -> list[Style]:
    """Return styles for curves that are not one agent's."""
    return [_numbered(number) for number in itertools.islice(_spare(()), count)]


def cycle() -> Any:
    """Return the cycle for a user's own lines: each has its own colour, and five in a row differ in their dashes."""
    dashes = list(itertools.islice(itertools.cycle(_DASHES), len(_COLOURS)))
    return rcsetup.cycler(color=_COLOURS, linestyle=dashes)


def _numbered(number: int) -> Style:
    """Return the style of the built-in agent with this number, or a spare style for a larger number."""
    if number < len(_KINDS):
        colour = _RECOLOURED.get(_KINDS[number], _COLOURS[number % len(_COLOURS)])
    else:
        colour = _SPARE_COLOURS[(number - len(_KINDS)) % len(_SPARE_COLOURS)]
    return {
        "color": colour,
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
    }


def _spare(taken: Collection[int]) -> Iterator[int]:
    """Yield spare styles' numbers: first with a dash and marker of no built-in agent, then of those not `taken`."""
    borrowed = (_STYLES + number for number in reversed(range(len(_KINDS))) if number not in taken)
    return itertools.cycle([*range(len(_KINDS), _STYLES), *borrowed])


def _agent_numbers(result: Runs) -> list[int]:
    """Give the first agent of each kind that kind's style, and the others spare ones.

    The result's settings still list the agents that a selection has dropped, so selecting changes no style.
    """
    recipes = _recipes(result, "agent")
    labels = [str(label) for label in result["agent"].values]
    kinds = {label: "" if recipe.get("own") else recipe["name"] for label, recipe in recipes.items()}
    kinds |= {label: label.partition("(")[0] for label in labels if label not in kinds}
    numbers = _assign(kinds)
    if len({numbers[label] for label in labels}) < len(set(labels)):
        numbers = _assign({label: kinds[label] for label in labels})
    return [numbers[label] for label in labels]


def _assign(kinds: dict[str, str]) -> dict[str, int]:
    unclaimed = {name: number for number, name in enumerate(_KINDS)}
    numbers = {label: unclaimed.pop(kind) for label, kind in kinds.items() if kind in unclaimed}
    spare = _spare(numbers.values())
    return numbers | {label: next(spare) for label in kinds if label not in numbers}

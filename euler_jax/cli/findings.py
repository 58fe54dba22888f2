"""What `euler-jax worst` writes and prints."""

from pathlib import Path

import numpy as np

from euler_jax import files
from euler_jax.analysis.worst import WorstCase
from euler_jax.cli import output
from euler_jax.mdp import hardness
from euler_jax.mdp.measures import TERMS
from euler_jax.plots.models import portrait
from euler_jax.results import save

FILES = _MODEL, _FIGURE, _HISTORY, _RESULT = "model.csv", "model.png", "history.csv", "result.nc"


def write(found: WorstCase, folder: Path, overwrite: bool) -> None:
    found.mdp.to_file(folder / _MODEL, overwrite=overwrite)
    save(found.result, folder / _RESULT, overwrite=overwrite)
    with files.atomic(folder / _HISTORY, overwrite=overwrite) as scratch:
        rows = np.c_[1 : len(found.history) + 1, found.history]
        np.savetxt(scratch, rows, "%.10g", ",", header="generation,best_score", comments="")
    regrets, length = _regrets(found), found.result.attrs["episodes"]
    output.save_figure(portrait(found.mdp, _caption(regrets, length)), folder / _FIGURE, overwrite)


def show(found: WorstCase, label: str, tried: int) -> None:
    mdp, length = found.mdp, found.result.attrs["episodes"]
    how = f"leaping at {found.result.attrs['leap']:g}" if "leap" in found.result.attrs else "played exactly"
    term = hardness(mdp).terms(length)["worst_case"]
    print(f"The worst of {tried:,} models with S = {mdp.states}, A = {mdp.actions} and H = {mdp.horizon}.")
    print(f"Means ± standard errors over {found.result.sizes['seed']:,} fresh runs of {length:,} episodes, {how}:")
    print(*(f"  {line}" for line in _regrets(found)), sep="\n")
    print(f"{label}'s regret is {found.regret / term:.3g} times {TERMS['worst_case'][1]}, where T = K H.")
    if still_rising(found.history):
        print("The score was still rising at the end, so more --generations may find a worse model.")


def still_rising(history: np.ndarray) -> bool:
    """Whether the last quarter of the generations beat the one before by over 5%."""
    quarter = len(history) // 4
    if not quarter:
        return False
    before, last = history[-2 * quarter :].reshape(2, quarter).mean(axis=1)
    return last - before > 0.05 * abs(before)


def _regrets(found: WorstCase) -> list[str]:
    result = found.result
    labels = [
        label + f" [{caveat}]" * bool(caveat)
        for label, caveat in zip(result["agent"].values, result["caveat"].values, strict=True)
    ]
    lines = [f"{labels[0]} has regret {_measured(found.regret, found.regret_error)}"]
    if found.rival_regret is not None and found.rival_regret_error is not None:
        lines += [f"{labels[1]} has regret {_measured(found.rival_regret, found.rival_regret_error)}"]
        lines += [f"the difference is {_measured(found.score, found.score_error)}"]
    return lines


def _caption(regrets: list[str], episodes: int) -> str:
    return f"After {episodes:,} episodes: {'; '.join(regrets)}".replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}")


def _measured(mean: float, error: float) -> str:
    """To the error's second digit."""
    places = int(np.clip(1 - np.floor(np.log10(error)), 0, 6)) if error else 2
    return f"{mean:,.{places}f} ± {error:,.{places}f}"

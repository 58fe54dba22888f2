"""`euler-jax worst`."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from euler_jax import agents, files
from euler_jax.agents import Agent
from euler_jax.analysis.worst import WorstCase, worst_mdp
from euler_jax.checks import InputError
from euler_jax.cli import arguments, output
from euler_jax.envs.sources import identifier
from euler_jax.mdp import hardness
from euler_jax.mdp.measures import TERMS
from euler_jax.plots.models import portrait
from euler_jax.results import save

_FILES = _MODEL, _FIGURE, _HISTORY, _RESULT = "model.csv", "model.png", "history.csv", "result.nc"
_RIVAL = "against."


def worst(
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The agent whose regret to maximise.", show_default="euler")
    ] = None,
    against: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A rival, whose regret is taken from the agent's.")
    ] = None,
    agent_option: Annotated[
        list[str] | None,
        typer.Option(
            "--agent-option",
            "-a",
            metavar="KEY=VALUE",
            help="An option of both agents, as delta=0.1; of one, as euler.delta=0.1; "
            "or of the rival alone, as against.delta=0.1.",
        ),
    ] = None,
    states: Annotated[int, typer.Option(metavar="S", help="States of the model.")] = 3,
    actions: Annotated[int, typer.Option(metavar="A", help="Actions in each state.")] = 2,
    horizon: Annotated[int, typer.Option(metavar="H", help="Steps in an episode.")] = 8,
    episodes: Annotated[str, typer.Option(metavar="N", help="Episodes in a run.")] = "1e6",
    leap: Annotated[
        str, typer.Option(metavar="EPS", help="The search's tolerance, or none. The answer is measured at a tenth.")
    ] = "0.1",
    seed: Annotated[int, typer.Option(metavar="N", help="Of the search; another may find a worse model.")] = 0,
    generations: Annotated[int, typer.Option(metavar="N", help="Batches of models to try.")] = 200,
    population: Annotated[int, typer.Option(metavar="N", help="Models in a batch.")] = 64,
    search_seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each of those models.")] = 1,
    seeds: Annotated[str, typer.Option(metavar="N", help="Fresh runs that measure the model found.")] = "256",
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="jax; fused, for count-based agents on a CPU; or auto.")
    ] = "auto",
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Cores or accelerators to use.", show_default="all")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="a new folder in results/")
    ] = None,
    overwrite: output.Overwrite = False,
) -> None:
    """Search for the model on which an agent does worst, and write model.csv, model.png, history.csv and result.nc."""
    player, *rivals = _agents(agent or ["euler"], against or [], agent_option or [])
    folder = output.folder(out, "worst", _FILES, overwrite)
    began = time.monotonic()
    with output.progress("Fewer --episodes or --generations would be quicker.") as progress:
        found = worst_mdp(
            player,
            states,
            actions,
            horizon,
            episodes=arguments.value(episodes),
            leap=None if leap.lower() == "none" else arguments.value(leap),
            against=rivals[0] if rivals else None,
            seed=seed,
            generations=generations,
            population=population,
            search_seeds=search_seeds,
            seeds=arguments.value(seeds),
            backend=backend,
            workers=workers,
            progress=progress,
        )
    seconds = time.monotonic() - began
    if out is None:  # another search may have taken the name meanwhile
        folder = output.folder(out, "worst", _FILES, overwrite)

    found.mdp.to_file(folder / _MODEL, overwrite=overwrite)
    save(found.result, folder / _RESULT, overwrite=overwrite)
    with files.atomic(folder / _HISTORY, overwrite=overwrite) as scratch:
        rows = np.c_[1 : generations + 1, found.history]
        np.savetxt(scratch, rows, "%.10g", ",", header="generation,best_score", comments="")
    regrets, length = _regrets(found), found.result.attrs["episodes"]
    output.save_figure(portrait(found.mdp, _caption(regrets, length)), folder / _FIGURE, overwrite)

    how = f"leaping at {found.result.attrs['leap']:g}" if "leap" in found.result.attrs else "played exactly"
    term = hardness(found.mdp).terms(length)["worst_case"]
    print(f"The worst of {generations * population:,} models with S = {states}, A = {actions} and H = {horizon}.")
    print(f"Means ± standard errors over {found.result.sizes['seed']:,} fresh runs of {length:,} episodes, {how}:")
    print(*(f"  {line}" for line in regrets), sep="\n")
    print(f"{player.label}'s regret is {found.regret / term:.3g} times {TERMS['worst_case'][1]}, where T = K H.")
    if still_rising(found.history):
        print("The score was still rising at the end, so more --generations may find a worse model.")
    print(f"It took {seconds:.1f} s on {found.result.attrs['device']}. Wrote {', '.join(_FILES)} in {folder}")


def still_rising(history: np.ndarray) -> bool:
    """Whether the last quarter of the generations beat the one before by over 5%."""
    quarter = len(history) // 4
    if not quarter:
        return False
    before, last = history[-2 * quarter :].reshape(2, quarter).mean(axis=1)
    return last - before > 0.05 * abs(before)


def _agents(agent: list[str], against: list[str], settings: list[str]) -> list[Agent]:
    """The agent and any rival, which may be of the same kind."""
    for flag, names in (("--agent", agent), ("--against", against)):
        if len(names) > 1:
            raise InputError(f"{flag} is given {len(names)} times; a search has one --agent and at most one --against")
    own = [setting.removeprefix(_RIVAL) for setting in settings if setting.startswith(_RIVAL)]
    if own and not against:
        raise InputError(f"--agent-option {_RIVAL}{own[0]} is for a rival; add --against NAME")
    built = arguments.build_agents(agent + against, [each for each in settings if not each.startswith(_RIVAL)])
    changes = arguments.grid("--agent-option", own)
    if len(built) > len(set(map(identifier, agent + against))) or len(changes) > 1:
        raise InputError("--agent-option gives one key two values; give it once, or the rival's as against.KEY=VALUE")
    if not against:
        return built
    return [built[0], agents.make(built[-1].name, **built[-1].options | changes[0])]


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

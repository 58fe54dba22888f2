"""Measure how many episodes an agent needs before it can certify an accuracy, and how accurate it then really is."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import euler_jax as ej
from experiments.harness import figures, formatting, paper, presets
from experiments.harness.experiment import Data, Experiment, Tables
from experiments.harness.resampling import resampled, slope
from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Estimate, Role, Rule, context

WITHIN_ACCURACY = Rule(most=paper.DELTA)
LEAPING_AGREES = Rule.about(1, 0.05)

EPISODES = 10**14
LEAP = 0.01
STATES = 3
ACTIONS = 2
# The first accuracy is below 1 / S^2, as BPI-UCBVI's theorem requires.
ACCURACIES = (0.1, 0.05, 0.02, 0.01)
HORIZONS = (2, 4, 8, 16)
BASE_ACCURACY = 0.1
BASE_HORIZON = 4
# At the widest gap the wrong action misses the accuracy. At the narrowest no agent can tell the actions apart.
GAPS = tuple(2 * BASE_ACCURACY / 4**power for power in range(9))
RANDOM_REWARDS = 16
# Exact runs reach about 10^7 episodes, so RF-Express is compared at the loosest accuracy that its theorem allows.
EXACT_HORIZON = 2
EXACT_EPISODES = 10**8
EXACT_REWARD_FREE_ACCURACY = 1.0

REWARD_FREE = "RF-Express"
CONTROL = presets.Variant("no bonus", ej.agents.Euler(bonus_scale=0), {})


def variants() -> list[presets.Variant]:
    """Return the agents that stop, each at its paper's constants."""
    new = {"BPI-UCBVI": ej.agents.BPIUCBVI(), "BPI-UCRL": ej.agents.BPIUCRL(), REWARD_FREE: ej.agents.RFExpress()}
    return [
        presets.EULER,
        presets.ORLC._replace(label="simple ORLC"),
        presets.TIGHT_ORLC,
        *(presets.Variant(label, agent, ej.plots.style(agent.name)) for label, agent in new.items()),
    ]


def garnet(horizon: int, seed: int) -> ej.MDP:
    """Build a random model. A seed gives the same tables at every horizon."""
    return ej.envs.garnet(STATES, ACTIONS, 2, horizon, reward_noise="bernoulli", seed=seed)


def run_until_stopped(
    runner: Runner, variant: presets.Variant, mdps: list[ej.MDP], accuracy: float, seeds: int
) -> xr.Dataset:
    """Return each run's stopping time, and its true `error` then as a share of the accuracy, over (instance, seed).

    A reward-free agent's error is its largest planning error, over the model's own rewards and some random ones.
    """
    reward_free = variant.label == REWARD_FREE
    options = {"checkpoints": [EPISODES], "leap": LEAP, "stop_at": accuracy}
    record = "transitions" if reward_free else "simple_regret"
    result = runner.simulate({"agent": variant.agent}, mdps, EPISODES, range(seeds), record=record, **options)
    if reward_free:
        random = runner.generator().random((RANDOM_REWARDS, STATES, ACTIONS))
        own = [mdp.to_arrays()[1][None] for mdp in mdps]
        errors = [
            ej.planning_error(result.isel(agent=0, instance=index), mdp, np.concatenate([own[index], random]))
            for index, mdp in enumerate(mdps)
        ]
        error = np.array([each.isel(episode=-1).max("reward", skipna=False).values for each in errors])
    else:
        error = result["simple_regret"].isel(agent=0, episode=-1).values
    dims = "instance", "seed"
    return xr.Dataset({"stopped_at": (dims, result["stopped_at"].values[0]), "error": (dims, error / accuracy)})


def for_each_agent(runs: list[xr.Dataset], setting: str) -> xr.Dataset:
    labels = [variant.label for variant in variants()]
    return xr.concat(runs, "agent").assign_coords(agent=labels).assign_attrs(setting=setting)


def on_random_models(runner: Runner, points: list[tuple[int, float]], x: list[float], setting: str) -> xr.Dataset:
    """Run every agent once on each random model at each (horizon, accuracy). The models are the independent units."""
    count = runner.seeds(96, 80)
    models = {horizon: [garnet(horizon, runner.first_seed + seed) for seed in range(count)] for horizon in dict(points)}

    def sweep(variant: presets.Variant) -> xr.Dataset:
        runs = [run_until_stopped(runner, variant, models[horizon], accuracy, 1) for horizon, accuracy in points]
        return xr.concat(runs, "x").isel(seed=0).rename(instance="seed").assign_coords(x=x)

    setting = f"{count} Garnets with S = 3, A = 2, two successors a pair and Bernoulli rewards, one run each. {setting}"
    return for_each_agent([sweep(variant) for variant in variants()], f"{setting}; leaping at {LEAP:g}.")


def leapt_and_exact(runner: Runner, variant: presets.Variant) -> xr.Dataset:
    """Return the stopping times on one small model, with leaping and without."""
    accuracy = EXACT_REWARD_FREE_ACCURACY if variant.label == REWARD_FREE else BASE_ACCURACY
    mdps = [garnet(EXACT_HORIZON, runner.first_seed)]
    seeds = range(runner.seeds(32, 32))

    def stopping_times(leap: float | None) -> np.ndarray:
        options = {"checkpoints": [EXACT_EPISODES], "leap": leap, "stop_at": accuracy}
        return runner.simulate({"agent": variant.agent}, mdps, EXACT_EPISODES, seeds, **options)["stopped_at"].values

    return xr.Dataset({"leapt": ("seed", stopping_times(LEAP)[0, 0]), "exact": ("seed", stopping_times(None)[0, 0])})


def run(runner: Runner) -> Data:
    accuracies = list(runner.size(ACCURACIES, ACCURACIES[::3]))
    horizons = list(runner.size(HORIZONS, HORIZONS[:2]))
    gaps = list(runner.size(GAPS, GAPS[::4]))
    forks = [ej.envs.fork(ACTIONS, BASE_HORIZON, gap=gap) for gap in gaps]
    seeds = runner.seeds(96, 80)
    data = {
        "accuracy": on_random_models(
            runner,
            [(BASE_HORIZON, accuracy) for accuracy in accuracies],
            [1 / accuracy for accuracy in accuracies],
            f"H = {BASE_HORIZON}; eps = {formatting.numbers(accuracies)}",
        ),
        "horizon": on_random_models(
            runner,
            [(horizon, BASE_ACCURACY) for horizon in horizons],
            [float(horizon) for horizon in horizons],
            f"eps = {BASE_ACCURACY:g}; H = {formatting.numbers(horizons)}",
        ),
        "forks": for_each_agent(
            [run_until_stopped(runner, variant, forks, BASE_ACCURACY, seeds) for variant in variants()],
            f"The fork with A = {ACTIONS} and H = {BASE_HORIZON}, at eps = {BASE_ACCURACY:g} and {len(gaps)} gaps from "
            f"{formatting.numbers([gaps[0], gaps[-1]], ' to ')}; {seeds} seeds; leaping at {LEAP:g}.",
        ).assign_coords(instance=gaps),
        "control": run_until_stopped(runner, CONTROL, forks[:1], BASE_ACCURACY, seeds).assign_attrs(setting=""),
    }
    if not runner.quick:
        data["exact"] = for_each_agent(
            [leapt_and_exact(runner, variant) for variant in variants()],
            f"Exact runs beside leaping ones on the first Garnet, with H = {EXACT_HORIZON}, at eps = {BASE_ACCURACY:g} "
            f"({EXACT_REWARD_FREE_ACCURACY:g} for {REWARD_FREE}); {runner.seeds(32, 32)} seeds.",
        )
    return data


def share_that_miss(errors: xr.DataArray) -> Estimate:
    """Return the share of independent units whose error exceeds the accuracy, with its Clopper-Pearson interval."""
    return Estimate.of(ej.stats.tail_probability(errors, above=1))


def worst_errors(data: Data, label: str) -> xr.DataArray:
    """Return each random model's largest error, over every accuracy and horizon."""
    errors = [data[name]["error"].sel(agent=label) for name in ("accuracy", "horizon")]
    return xr.concat(errors, "x").max("x", skipna=False)


def stopping_slope(runs: xr.Dataset, label: str) -> Estimate:
    """Fit the slope of the median stopping time, on logarithmic axes."""
    return Estimate.of_resamples(slope(runs["x"].values, resampled(runs["stopped_at"].sel(agent=label), 0.5)))


def judge(data: Data) -> list[Check]:
    labels = data["forks"]["agent"].values.tolist()
    checks = []
    for label in labels:
        on_forks = data["forks"]["error"].sel(agent=label).isel(instance=0)
        checks += [
            Check(
                f"{label}: share of Garnets on which any answer missed",
                share_that_miss(worst_errors(data, label)),
                WITHIN_ACCURACY,
            ),
            Check(f"{label}: share of runs that missed on the widest fork", share_that_miss(on_forks), WITHIN_ACCURACY),
        ]
    control = share_that_miss(data["control"]["error"].isel(instance=0))
    checks.append(Check("EULER with no bonus: the same", control, WITHIN_ACCURACY, Role.CONTROL))
    times = [part[name] for part in data.values() for name in ("stopped_at", "leapt", "exact") if name in part]
    never = Estimate.exact(sum(int((~np.isfinite(each.values)).sum()) for each in times))
    checks.append(Check("runs that never stopped", never, Rule(most=0), Role.PREMISE))
    if "exact" in data:
        for label in labels:
            runs = data["exact"].sel(agent=label)
            ratio = Estimate.of_resamples(resampled(runs["leapt"]) / resampled(runs["exact"]))
            checks.append(Check(f"{label}: mean stopping time, leapt / exact", ratio, LEAPING_AGREES, Role.PREMISE))
            checks.append(context("the exact mean itself", Estimate.of_resamples(resampled(runs["exact"]))))
    return checks


def median_stopping_time(data: Data, label: str) -> float:
    """Return the median over the random models, at the base accuracy and horizon."""
    return float(data["accuracy"]["stopped_at"].sel(agent=label).isel(x=0).median())


def tabulate(data: Data) -> Tables:
    times = []
    errors = []
    for label in data["forks"]["agent"].values:
        times.append(
            {
                "agent": label,
                f"at eps = {BASE_ACCURACY:g}, H = {BASE_HORIZON}": formatting.number(median_stopping_time(data, label)),
                "slope in 1 / eps": formatting.interval(*stopping_slope(data["accuracy"], label)),
                "slope in H": formatting.interval(*stopping_slope(data["horizon"], label)),
            }
        )
        garnets = worst_errors(data, label)
        forks = data["forks"]["error"].sel(agent=label)
        errors.append(
            {
                "agent": label,
                "Garnets: largest": formatting.number(float(garnets.max())),
                "Garnets: share with no error at all": formatting.number(float((garnets <= 1e-9).mean())),
                "forks: largest": formatting.number(float(forks.max())),
                "forks: mean at the worst gap": formatting.number(float(forks.mean("seed").max())),
            }
        )
    return {
        "The median stopping time on the Garnets, in episodes": pd.DataFrame(times),
        "The true error at the stopping time, as a share of the accuracy": pd.DataFrame(errors),
    }


def answer(data: Data) -> str:
    labels = data["forks"]["agent"].values
    medians = ", ".join(f"{label} 10^{np.log10(median_stopping_time(data, label)):.1f}" for label in labels)
    errors = np.concatenate([data[name]["error"].values.ravel() for name in ("accuracy", "horizon", "forks")])
    return (
        f"On random models with S = {STATES}, A = {ACTIONS} and H = {BASE_HORIZON}, the median episodes needed to "
        f"certify an accuracy of {BASE_ACCURACY:g} are: {medians}. Over all models and accuracies, "
        f"{np.mean(errors <= 1):.1%} of the answers were within the accuracy, and the largest true error was "
        f"{errors.max():.2g} times the accuracy."
    )


def draw_medians(ax: Axes, runs: xr.Dataset) -> None:
    for variant in variants():
        band = figures.band_of(resampled(runs["stopped_at"].sel(agent=variant.label), 0.5))
        figures.curve(ax, runs["x"], band, variant.label, variant.style)


def draw(data: Data) -> list[Figure]:
    figure, (accuracy, horizon, error) = figures.panels(3, width=3.9)
    panels = (
        (accuracy, "accuracy", f"Garnets, H = {BASE_HORIZON}", r"1 / accuracy $\epsilon$"),
        (horizon, "horizon", rf"Garnets, $\epsilon$ = {BASE_ACCURACY:g}", figures.AXIS_LABELS["H"]),
    )
    for ax, name, title, x_label in panels:
        draw_medians(ax, data[name])
        figures.label(ax, title, x_label, "episodes until the agent stops, median")
        figures.ticks(ax, data[name]["x"])
    forks = data["forks"]
    for variant in variants():
        means = forks["error"].sel(agent=variant.label).mean("seed")
        error.plot(forks["instance"] / BASE_ACCURACY, means.where(means > 0), markersize=4.5, **variant.style)
    error.axhline(1, **figures.REFERENCE_LINE)
    figures.label(error, "forks; a mean of 0 is not drawn", r"gap / $\epsilon$", r"mean true error / $\epsilon$")
    figure.legend(*accuracy.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return [figure]


EXPERIMENT = Experiment(
    name="stopping",
    title="How long it takes to certify a policy",
    place="Beyond the paper",
    statement="An agent that stops when its certificate is at most eps returns an answer that is within eps of "
    "optimal, with probability at least 1 - delta. For RF-Express the answer is a model, which must serve any reward.",
    prediction="At most a share delta = 0.05 of runs misses the accuracy, for every agent. The stopping times, their "
    "slopes and the true errors are measured and not judged.",
    margins="The limit is delta itself. EULER with no bonus must break it. A leapt mean stopping time may "
    "differ from the exact one by 5%, which is five times the leaping tolerance.",
    limits="The models are small, and have the same tables at every step. BPI-UCBVI, BPI-UCRL and RF-Express count "
    "each step apart, as their papers do, while EULER and ORLC pool the steps; so the slopes in H compare algorithms "
    "that assume different things. BPI-UCBVI and RF-Express know the rewards, and the others learn them. EULER's "
    "certificate is its bracket's width, and its paper states no such stopping rule; its logarithm is that of a run "
    "planned for 10^14 episodes. ORLC's constants were recalled, and could not be checked against its paper. "
    "RF-Express is scored on 17 reward functions, which gives only a lower bound on its worst error. Exact runs check "
    "leaping only at H = 2 and the loosest accuracy. The models, rules and numbers of seeds were fixed in commit "
    "64c0427, before any run. One quick run on pilot seeds then checked the code, and changed none of them.",
    run=run,
    judge=judge,
    draw=draw,
    tabulate=tabulate,
    answer=answer,
    featured=True,
)

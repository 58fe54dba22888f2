"""Search for the model on which an agent does worst."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float

from euler_jax import checks
from euler_jax.agents import Agent
from euler_jax.analysis.worst_family import Build, Family
from euler_jax.checks import InputError
from euler_jax.mdp import MDP
from euler_jax.progress import Listener, reporter
from euler_jax.runtime.batching import numbered
from euler_jax.runtime.options import checked_tolerance
from euler_jax.simulation import simulate

Score = Callable[[xr.Dataset], xr.DataArray]
_FINER = 10  # how many times smaller the tolerance is once the search is over
_FINALISTS, _FINAL_SEEDS = 32, 16
_MOST_GENERATIONS, _MOST_POPULATION = 100_000, 10_000
_MOST_SEEDS = 10_000  # few enough that the last simulation is not refused for its size, once the search is over
_SET_BY_SEARCH = ("agents", "mdps", "episodes", "seeds", "checkpoints", "leap", "progress")
_FIRST_SPREAD = 2.0
_LARGEST = 100.0  # An entry that does not affect the score would drift until an exponential of it overflows.


@dataclasses.dataclass(frozen=True, eq=False)
class WorstCase:
    """What `worst_mdp` found. All but `history` is measured on seeds that played no part in choosing the model.

    Attributes:
        mdp: The model.
        regret, regret_error: The agent's own mean final regret, even with a rival, and its standard error.
        rival_regret, rival_regret_error: The same for `against`, or None.
        score, score_error: The same for what was maximised: `regret`, `regret - rival_regret` or the caller's score.
        vector: What the family made the model from.
        history: The best score in each generation. Luck and leaping's bias inflate it, so do not report it.
        result: The runs behind these numbers, as from `simulate`. The agent is first, and then any rival.

    Example:
        >>> import euler_jax as ej
        >>> found = ej.worst_mdp(ej.agents.Euler())  # doctest: +SKIP
        >>> print(f"{found.regret:.0f} ± {found.regret_error:.0f} on {found.mdp.label}")  # doctest: +SKIP
    """

    mdp: MDP
    regret: float
    regret_error: float
    rival_regret: float | None
    rival_regret_error: float | None
    score: float
    score_error: float
    vector: Float[np.ndarray, " parameters"] = dataclasses.field(repr=False)
    history: Float[np.ndarray, " generations"] = dataclasses.field(repr=False)
    result: xr.Dataset = dataclasses.field(repr=False)


def worst_mdp(
    agent: Agent,
    states: int | None = None,
    actions: int | None = None,
    horizon: int | None = None,
    episodes: int | float = 10**6,
    leap: float | None = 0.1,
    against: Agent | None = None,
    seed: int = 0,
    *,
    family: Build | None = None,
    parameters: int | None = None,
    score: Score | None = None,
    generations: int = 200,
    population: int = 64,
    search_seeds: int = 1,
    seeds: int = 256,
    progress: bool | Listener = True,
    **options: Any,
) -> WorstCase:
    """Search by CMA-ES for the model on which an agent's final regret is largest. A worse one may exist.

    A search can exploit lucky seeds and leaping's bias. So the best models of the generations are compared again, at a
    tenth of the tolerance, and the winner is then measured on fresh seeds at that tolerance.

    Args:
        agent: The agent whose regret is maximised.
        states, actions, horizon: The model's size, by default 3, 2 and 8. A `family` must agree with any that is given.
        episodes: The length of a run.
        leap: The tolerance of the search; or None for exact runs, which every agent can play.
        against: A rival, whose regret is taken from the agent's.
        seed: The seed of the search. The same one finds the same model.
        family: A function from any vector of real numbers to an MDP, always of one shape. Entries start about 0, with
            a standard deviation of 2, and stay within 100. By default they set every transition and Bernoulli reward.
        parameters: The length of `family`'s vector. By default states x actions x (states + 1).
        score: What to maximise instead: a function from a result, at its last episode, to a DataArray over
            (instance, seed). Its mean over seeds counts.
        generations, population: How many batches of models to try, and how many models in each.
        search_seeds: The runs of each of those models. More help where the score is noisy.
        seeds: The winner is measured on seeds 0 to `seeds` - 1. The search uses the seeds after those.
        progress: As in `simulate`.
        options: Further options of `simulate`, such as `workers`, or the `record` that a score reads.

    Returns:
        The model, its regret on fresh seeds, and the history of the search.

    Example:
        >>> import euler_jax as ej
        >>> found = ej.worst_mdp(ej.agents.Euler(), states=3, actions=2, horizon=8)  # doctest: +SKIP
        >>> found.mdp.to_file("worst.csv")  # doctest: +SKIP
    """
    leap = None if leap is None else checked_tolerance("leap", leap)
    agents = _checked_agents(agent, against, leap)
    if score is not None and not callable(score):
        raise InputError(f"score is {score!r:.60}; it must be a function, such as lambda result: result['regret']")
    passed_on = [name for name in inspect.signature(simulate).parameters if name not in _SET_BY_SEARCH]
    checks.options("worst_mdp", options, [*list(inspect.signature(worst_mdp).parameters)[:-1], *passed_on])
    episodes = checks.whole("episodes", episodes)
    seed = checks.whole("seed", seed, least=0)
    generations = checks.whole("generations", generations, most=_MOST_GENERATIONS)
    population = checks.whole("population", population, least=4, most=_MOST_POPULATION)
    search_seeds = checks.whole("search_seeds", search_seeds, most=_MOST_SEEDS)
    seeds = checks.whole("seeds", seeds, least=2, most=_MOST_SEEDS)
    models = Family.checked(family, parameters, states, actions, horizon)

    finer = None if leap is None else leap / _FINER
    finalists = min(_FINALISTS, generations)
    final_seeds = _FINAL_SEEDS * search_seeds
    # For the progress bar, work is counted in runs of the search, and a finer run costs more.
    cost = 1 if leap is None else _FINER / 2
    work = generations * population * search_seeds + cost * (finalists * final_seeds + seeds)
    done = 0.0
    unused = seeds  # the first seed that nothing has used

    with reporter(progress) as report:

        def play(mdps: Sequence[MDP], own_seeds: range, tolerance: float | None, **more: Any) -> xr.Dataset:
            nonlocal done
            share = len(mdps) * len(own_seeds) * (1 if tolerance == leap else cost) / work
            more["progress"] = lambda now: report(min(done + share * now.fraction, 0.999))
            result = simulate(agents, mdps, episodes, own_seeds, leap=tolerance, **more, **options)
            done += share
            return result

        def trial(vectors: np.ndarray, runs: int, tolerance: float | None) -> np.ndarray:
            """Return each model's mean score, on seeds that have not been used."""
            nonlocal unused
            unused += runs
            result = play(models.build(vectors), range(unused - runs, unused), tolerance, checkpoints=[episodes])
            return _scores(result, score).mean(axis=1)

        evolution = Evolution(models.parameters, population, seed)
        history = np.empty(generations)
        champions = np.empty((generations, models.parameters))
        for generation in range(generations):
            vectors = evolution.ask()
            evolution.tell(scores := trial(vectors, search_seeds, leap))
            history[generation] = scores.max()
            champions[generation] = vectors[scores.argmax()]

        champions = champions[np.argsort(-history, kind="stable")[:finalists]]
        vector = champions[trial(champions, final_seeds, finer).argmax()]
        mdp = models.build(vector[None])[0]
        result = play([mdp], range(seeds), finer)
        report(1.0)

    regret, *rival = map(_mean_and_error, result["regret"].isel(instance=0, episode=-1).values)
    rival_regret = rival[0] if rival else (None, None)
    scored = _mean_and_error(_scores(result, score)[0])
    return WorstCase(mdp, *regret, *rival_regret, *scored, vector, history, result)


def _checked_agents(agent: Any, against: Any, leap: float | None) -> dict[str, Agent]:
    """Validate the agent and its rival, and give them distinct labels."""
    given = {"agent": agent} | ({} if against is None else {"against": against})
    for name, each in given.items():
        if not isinstance(each, Agent):
            raise InputError(f"{name} is {each!r:.60}; it must be one agent, such as agents.Euler()")
        if leap is not None and (reason := each.why_not_leap()) is not None:
            raise InputError(
                f"{each.label} cannot leap, because {reason}; search with fewer episodes and leap=None "
                "(--leap none in a command)"
            )
    if against == agent:
        raise InputError(f"against is {agent.label}, the agent itself; choose another rival, or change an option")
    return dict(zip(numbered(each.label for each in given.values()), given.values(), strict=True))


def _scores(result: xr.Dataset, score: Score | None) -> Float[np.ndarray, "instances seeds"]:
    """Return what is maximised, for each run."""
    final = result.isel(episode=-1)
    if score is None:
        own, *rival = final["regret"].values
        return own - sum(rival)
    scores = score(final)
    if isinstance(scores, xr.DataArray) and scores.sizes.get("agent") == 1:
        scores = scores.squeeze("agent")
    wanted = {name: final.sizes[name] for name in ("instance", "seed")}
    if not isinstance(scores, xr.DataArray) or dict(scores.sizes) != wanted:
        found = f"the dimensions {dict(scores.sizes)}" if isinstance(scores, xr.DataArray) else f"{scores!r:.60}"
        raise InputError(
            f"score gave {found}; it must give a DataArray with a number for each instance and seed, "
            "as result['regret'].isel(agent=0) is"
        )
    _, scores = xr.align(final, scores, join="left")
    table = checks.floats("score", scores.transpose(*wanted).values)
    checks.entries("score", table, np.isfinite(table), "it must be a finite number for each instance and seed")
    return table


def _mean_and_error(runs: Float[np.ndarray, " seeds"]) -> tuple[float, float]:
    return float(runs.mean()), float(runs.std(ddof=1) / len(runs) ** 0.5)


class Evolution:
    """CMA-ES, from the `cma` package, which proposes vectors and moves towards those that score highest.

    It restarts once it has converged. It uses neither NumPy's global random state, nor files, nor the console.
    """

    def __init__(self, parameters: int, population: int, seed: int) -> None:
        self._parameters = parameters
        self._population = population
        self._rng = np.random.default_rng(seed)
        self._strategy = self._start()
        self._asked: list[np.ndarray] = []

    def ask(self) -> Float[np.ndarray, "population parameters"]:
        """Propose a generation of vectors."""
        self._asked = self._strategy.ask()
        return np.clip(self._asked, -_LARGEST, _LARGEST)[:, : self._parameters]

    def tell(self, scores: Float[np.ndarray, " population"]) -> None:
        """Take the scores of the vectors that were last proposed."""
        self._strategy.tell(self._asked, (-scores).tolist())
        if self._strategy.stop():
            self._strategy = self._start()

    def _start(self) -> Any:
        import cma  # it takes a second to load

        options = {
            "popsize": self._population,
            "randn": lambda *shape: self._rng.standard_normal(shape),
            "seed": np.nan,
            # Mirrors, and the default rule for the step in many dimensions, draw from the global state.
            "CMA_mirrors": 0,
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,
            "signals_filename": "",
            "verb_log": 0,
            "verbose": -9,
        }
        # It does not support one dimension.
        return cma.CMAEvolutionStrategy(np.zeros(max(self._parameters, 2)), _FIRST_SPREAD, options)

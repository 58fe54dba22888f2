"""The description of one experiment."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from experiments.harness.runner import Runner
from experiments.harness.verdicts import Check, Kind

Data = dict[str, xr.Dataset]
Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A claim of the paper, or a study beyond it, with running kept apart from analysis and drawing.

    Attributes:
        name: Its name in the command and in file names.
        title, statement, place: The claim in a few words and in full, and where the paper makes it.
        kind: What sort of claim it is. A study has none.
        prediction: What the measurements should be if it is true.
        margins: Why its rules have the limits that they have.
        control: The deliberately wrong variant that must fail those rules. Every claim but an identity has one.
        corollary_of: A claim whose evidence this one restates, so that it is not counted again.
        limits: What this experiment cannot show.
        run: Runs the simulations. Each Dataset describes its sizes in its attribute `setting`.
        judge: Tests the data against rules that were fixed in advance.
        draw, tabulate: Its figures, and its tables by title.
        answer: For a study that asks a question, states the answer that the data give.
        featured: Whether the manual shows its figures.
    """

    name: str
    title: str
    place: str
    statement: str
    kind: Kind | None = None
    prediction: str
    margins: str | None = None
    control: str | None = None
    corollary_of: str | None = None
    limits: str
    run: Callable[[Runner], Data]
    judge: Callable[[Data], list[Check]]
    draw: Callable[[Data], list[Figure]]
    tabulate: Callable[[Data], Tables] = lambda data: {}
    answer: Callable[[Data], str | None] = lambda data: None
    featured: bool = False

    def __post_init__(self) -> None:
        if (self.control is None) != (self.kind in (None, Kind.IDENTITY)):
            raise ValueError(f"{self.name}: a rate, a bound or a probability names its control, and nothing else does")

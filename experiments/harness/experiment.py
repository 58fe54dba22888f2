"""What one experiment consists of."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from experiments.harness.lab import Lab
from experiments.harness.verdicts import Check

Data = dict[str, xr.Dataset]
Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A claim of the paper, or a study beyond it, with running kept apart from analysis and drawing.

    Attributes:
        name: What the command and the files call it.
        title, statement, place: The claim in a few words and in full, and where the paper makes it.
        prediction: What the measurements should be if it is true.
        limits: What this experiment cannot show.
        run: Makes the data. Each Dataset says how in its attribute `setting`.
        judge: Puts the data to rules that do not depend on them.
        draw, tabulate: Its figures, and its tables by title.
        featured: Whether the manual shows its figures.
    """

    name: str
    title: str
    place: str
    statement: str
    prediction: str
    limits: str
    run: Callable[[Lab], Data]
    judge: Callable[[Data], list[Check]]
    draw: Callable[[Data], list[Figure]]
    tabulate: Callable[[Data], Tables] = lambda data: {}
    featured: bool = False

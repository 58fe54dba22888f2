"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ENV_HELP = "A name from `euler-jax list`, a .csv or .npz file, or a Gymnasium id such as FrozenLake-v1."
Env = Annotated[str, typer.Option(metavar="NAME", help=ENV_HELP)]
EnvOptions = Annotated[
    list[str] | None,
    typer.Option("--env-option", "-e", metavar="KEY=VALUE", help="An option of the environment, as horizon=10."),
]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Cores or accelerators to use.", show_default="all")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="a new folder in results/")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already in the folder.")]

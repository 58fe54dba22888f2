"""`euler-jax list`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


def list_choices() -> None:
    """Show the agents and environments, with their options and defaults."""
    from euler_jax.agents.catalogue import AGENTS
    from euler_jax.envs.catalogue import FAMILIES

    console = Console()
    console.print(_table("Agents: --agent NAME -a KEY=VALUE", AGENTS))
    console.print("A bonus_scale below 1 gives up an agent's guarantee.\n", highlight=False)
    console.print(_table("Environments: --env NAME -e KEY=VALUE", dict(sorted(FAMILIES.items()))))
    console.print("--env also takes a .csv or .npz file, or a Gymnasium id such as FrozenLake-v1.", highlight=False)


def _table(title: str, builders: Mapping[str, Callable[..., Any]]) -> Table:
    table = Table("name", "what it is", "options", title=title, title_justify="left", show_lines=True)
    table.columns[0].no_wrap = True
    table.columns[2].overflow = "fold"
    for name, build in builders.items():
        options = (f"{key}={parameter.default}" for key, parameter in inspect.signature(build).parameters.items())
        table.add_row(name, Text((inspect.getdoc(build) or "").partition("\n")[0]), Text("\n".join(options)))
    return table

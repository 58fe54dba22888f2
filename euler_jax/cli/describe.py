"""`euler-jax describe`."""

from typing import Annotated

import typer

from euler_jax.cli import flags

_FIGURE = "model.png"
_MOST_MODELS = 8


def describe(
    name: Annotated[str | None, typer.Argument(metavar="[ENV]", help=flags.ENV_HELP, show_default="river_swim")] = None,
    env: Annotated[str | None, typer.Option(metavar="NAME", help="The same as ENV.")] = None,
    env_option: flags.EnvOptions = None,
    episodes: Annotated[str, typer.Option(metavar="N", help="The K at which to work out the bounds' terms.")] = "1e6",
    figure: Annotated[bool, typer.Option(help="Draw the optimal values and policy.")] = True,
    out: flags.Out = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Print an environment's optimal value and hardness, and draw its values and policy in model.png."""
    from rich.console import Console

    from euler_jax import checks
    from euler_jax.checks import InputError
    from euler_jax.cli import arguments, description, output

    if name is not None and env is not None:
        raise InputError(f"both {name} and --env {env} were given; name one environment")
    if not figure and (out or overwrite):
        raise InputError("--no-figure leaves nothing to write; drop it, or drop --out and --overwrite")
    count = checks.whole("--episodes", arguments.value(episodes))
    mdps = arguments.build_envs(name or env or "river_swim", env_option)
    if figure and len(mdps) > _MOST_MODELS:
        raise InputError(f"that is {len(mdps)} models, and a figure holds {_MOST_MODELS}; add --no-figure")
    folder = output.folder(out, "describe", [_FIGURE], overwrite) if figure else None

    console = Console(markup=False, highlight=False, emoji=False)
    for mdp in mdps:
        description.show(mdp, count, console)
    if folder is not None:
        output.save_figure(description.drawn(mdps), folder / _FIGURE, overwrite)
        console.print(f"Wrote {folder / _FIGURE}", soft_wrap=True)

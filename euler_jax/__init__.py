"""Batched simulation of EULER, with exact regret, on finite-horizon tabular MDPs.

The public names are listed in `__init__.pyi`. Each is imported on first use, so a program loads only the libraries
that it needs.
"""

import importlib
import os
import sys
from importlib import metadata

import lazy_loader

__version__ = metadata.version("euler-jax")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _guard_fork() -> None:
    """Tell the engine about a fork, even if the parent started JAX for its own work and never loaded the engine."""
    if "jax" in sys.modules:
        importlib.import_module("euler_jax.engine.devices")._note_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_guard_fork)

"""Which backend runs a program. The choice never depends on the number of runs, or a seed's curve would."""

import contextlib
import pkgutil

from euler_jax.checks import InputError
from euler_jax.compiler.graph import UnsupportedError
from euler_jax.engine import faults
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.interface import Backend, Program

# Imported when first asked for, since loading LLVM takes time that other backends can save.
BACKENDS = {
    "jax": "euler_jax.engine.scan.engine:JaxBackend",
    "fused": "euler_jax.engine.fused.engine:FusedBackend",
    "cuda": "euler_jax.engine.cuda.engine:CudaBackend",  # by name only, until it has passed and won on a real card
}
CHOICES = ("auto", *BACKENDS)


def choose(wanted: str, program: Program) -> Backend:
    if wanted == "auto":
        with contextlib.suppress(UnsupportedError):
            return _build("fused", program)
        return _build("jax", program)
    try:
        return _build(wanted, program)
    except UnsupportedError as error:
        label = program.agent.label
        raise InputError(f'the {wanted} backend cannot run {label}: {error}; use backend "auto" or "jax"') from error


def _build(name: str, program: Program) -> Backend:
    with pinned_settings(x64=program.mode.leaps), faults.tracing(program.agent):
        return pkgutil.resolve_name(BACKENDS[name])(program)

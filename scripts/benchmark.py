"""Measure speed and memory, and print Markdown tables. Run it on an idle machine."""

import argparse
import platform
import sys
import time

import jax
import joblib
from benchmarks import exact, features, large, leaps, limit, models, peer, rivals, stand_in, startup, sweeps

_USUAL = (
    *(exact.speed, exact.jax_speed, limit.limit, exact.latency, exact.scaling, exact.memory),
    *(models.instances, exact.large_instances, models.instance_memory, models.reachable, models.ragged),
    *(large.taxi, large.sparse, rivals.agents, rivals.seeds, rivals.stopping, rivals.compiling),
    *(leaps.leaping, leaps.bias, sweeps.sweeps),
    *(features.readings, features.records, features.stages, features.pure, stand_in.host_overhead, startup.startup),
)
PARTS = {part.__name__: part for part in (*_USUAL, peer.rlberry)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but rlberry")
    parser.add_argument(
        "--seconds",
        type=float,
        default=3.0,
        help="about how long one timing lasts; below 1, jobs of a fixed size shrink too",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"unknown part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    device = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, jax {jax.__version__}, {device}, {joblib.cpu_count()} cores")
    for part in [PARTS[name] for name in options.parts] or _USUAL:
        began = time.perf_counter()
        part(options.seconds)
        print(f"{part.__name__} took {time.perf_counter() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()

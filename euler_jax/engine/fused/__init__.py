"""The fused CPU backend: planning, playing and scoring for a tile of runs, in one loop of vector instructions.

The JAX engine is the definition. This one takes the same tiles, keeps the same state and draws the same random
numbers. The Python in this package does not run the episodes: it writes the kernel that does, and LLVM compiles it.

    values, code, machine                       a small language for kernels, and its compiler
    graph, primitives, scope, formulas          `jnp` formulas, traced and written in that language
    evidence, rows, moments, choice, planner    the backward pass
    rollout; binomial, flows                    playing one episode; playing many at once
    kernels, engine                             the two kernels, and their interface to the driver
"""

"""The fused CPU backend: planning, playing and scoring for a tile of runs in one loop of vector instructions.

The JAX engine is the definition. This one takes the same tiles, keeps the same state and draws the same random
numbers. Its kernel is written for each agent and shape by the Python in this package, and compiled by LLVM.

    values, code, machine       a small language for kernels, and its compiler
    graph, primitives, formulas `jnp` formulas, traced and written in that language
    evidence ... rollout, flows the algorithm, under the names of the JAX engine's modules where it has one
    kernels, engine             the two kernels, and their interface to the driver
"""

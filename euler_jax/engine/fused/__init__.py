"""The fused backend: planning, scoring, playing and counting for a tile of runs, in one kernel.

It keeps the same state and draws the same random numbers as `scan`, whose file of the same name defines each of these.
The Python here does not run the episodes: it writes the kernel that does, in the language of `euler_jax.compiler`.

    exact, leaping                      the two kernels
    backward                            the loop over steps
    estimates, rows, moments, choice    what one of its steps needs
    rollout; flows, binomial            playing one episode; playing many at once
    formulas                            the agent, as a graph
    engine                              the kernels' arguments; running them on a CPU
"""

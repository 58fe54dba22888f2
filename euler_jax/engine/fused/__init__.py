"""The fused backend: one kernel plans, scores, plays and counts the episodes of a tile of runs.

It keeps the same state and draws the same random numbers as the JAX backend in `scan`.
The Python here does not run episodes. It writes the kernel that does, in the language of `euler_jax.compiler`.

    exact, leaping                      the two kernels; begin with `exact.advance`
    planner                             the backward pass
    estimates, lists, moments, choice   what one step of that pass needs
    recording                           totals, records and the stopping rule
    binomial                            the random draws of a leap
    formulas                            the agent, traced into a graph
    stored                              the planner of count-based agents that store values between episodes
    general, visits, posterior          the planners of general agents
    engine                              the kernels' arguments, and running them on a CPU
"""

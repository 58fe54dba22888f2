"""The JAX backend, which is the reference definition of a run.

planner      the backward scan over steps (Algorithm 1), and the backup of a count-based agent
estimates    the empirical model, and the moments of the next step's values under it
choice       from action values to state values and a policy
scoring      the exact regret of a plan and the violations of its bounds, computed within the same scan
general      agents that keep a memory of their own
rollout      playing one episode in the true model, and counting it
episode      one exact episode: plan, score, play, count
leaping      one leap, in which a plan is played for many episodes
vector_ops   lookups and sums in the forms that XLA compiles well
traced       tabulating a model whose arrays are traced
trial        tracing an agent before any work
engine       compiling these programs and running them on devices
"""

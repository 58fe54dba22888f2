"""The JAX backend, which defines what a run is.

exact, leaping                  one episode, or one leap: plan, score, play, count
backward, planner               the scan over steps, and one of its steps
estimates, moments, choice      what that step needs
rollout, flows                  playing one episode; playing many at once
general                         agents that keep a memory of their own
lanes                           lookups and sums in the forms that XLA compiles well
trial, engine                   tracing an agent before any work; these programs on their devices
"""

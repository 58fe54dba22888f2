"""The JAX backend, which defines what a run is.

exact, leaping                  one episode, or one leap: plan, score, play, count
backward                        the scan over steps
estimates, moments, choice      what one of its steps needs
rollout; flows, binomial        playing one episode; playing many at once
general                         agents that keep a memory of their own
lanes                           lookups and sums in the forms that XLA compiles well
engine                          these programs on their devices
"""

"""From a spec to its grid of agents, instances and seeds."""

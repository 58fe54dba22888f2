"""An agent whose memory has types that NumPy's files lack, in a module that a spec can name."""

import jax
import jax.numpy as jnp

import euler_jax as ej


class Hoarder(ej.agents.GeneralAgent):
    def start(self, setting):
        return jax.random.key(0), jnp.ones((), jnp.bfloat16)

    def plan(self, memory, setting, key):
        shape = setting.horizon, setting.states
        policy = jax.random.randint(memory[0], shape, 0, setting.actions)
        return ej.agents.Proposal(policy, upper=jnp.full(shape, 4 + memory[1].astype(jnp.float32)))

    def update(self, memory, episode, setting):
        return jax.random.split(memory[0])[0], memory[1] + 1

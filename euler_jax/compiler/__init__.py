"""A small language for kernels, which knows nothing of reinforcement learning. Nothing here is public.

values, code        numbers, loops and memory, emitted as LLVM instructions
graph, scope        elementwise `jnp` formulas, traced and then emitted in that language
elementary, draws   elementary functions and random numbers, in plain arithmetic
targets             compilation and launch for a CPU or a GPU; only these load LLVM
"""

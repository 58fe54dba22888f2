"""A small language for kernels, which knows nothing of reinforcement learning. Nothing here is public.

values, code                numbers, loops and memory, written out as LLVM instructions
graph, primitives, scope    elementwise `jnp` formulas, traced and written in that language
elementary, draws           functions and random numbers, in plain arithmetic
targets                     from a kernel's text to a processor; only these load LLVM
"""

"""A small language for kernels, which knows nothing of reinforcement learning. Nothing here is public.

values, code        numbers, loops and memory, emitted as LLVM instructions
graph, scope        elementwise `jnp` formulas, traced and then emitted in that language
elementary, draws   elementary functions and random numbers, in plain arithmetic
building            LLVM's optimiser, and the cache of compiled kernels
cpu                 compilation and launch on this machine's CPU
team                the kernel language on an NVIDIA GPU, where several threads share each run
ptx, cuda           compilation for such a GPU, and calls to its driver
"""

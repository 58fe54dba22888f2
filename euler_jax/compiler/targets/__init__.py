"""What a kernel is compiled for and launched on.

cpu                  this processor
team, functions      the language on an NVIDIA GPU
ptx, cuda            its code, and its driver
building             LLVM's optimiser, and the cache of what it gives
"""

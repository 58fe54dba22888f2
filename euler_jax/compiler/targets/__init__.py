"""Compile a kernel for a processor, and launch it there.

cpu         this machine's CPU
team        the kernel language on an NVIDIA GPU, where several threads share each run
ptx, cuda   compilation for such a GPU, and calls to its driver
building    LLVM's optimiser, and the cache of compiled kernels
"""

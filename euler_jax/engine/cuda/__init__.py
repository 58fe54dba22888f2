"""The fused kernels on NVIDIA cards. They are written once, in `fused`; only the target differs."""

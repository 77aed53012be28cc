"""Tensor operations. Each has one PyTorch definition; `cpu` and `cuda` hold kernels that are tested against it."""

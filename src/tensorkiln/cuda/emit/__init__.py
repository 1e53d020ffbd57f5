"""Kernels as CUDA C++, and the C on the host that launches them."""

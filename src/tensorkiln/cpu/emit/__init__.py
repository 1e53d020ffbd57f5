"""Kernels as C for a CPU."""

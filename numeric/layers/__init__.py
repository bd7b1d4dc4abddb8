"""Kernels as PyTorch functions and modules."""

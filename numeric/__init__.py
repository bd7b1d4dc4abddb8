"""Kernels, the oracle and verification."""

"""The user's function, run by PyTorch and differentiated by autograd. It shares nothing with the engine."""

from showgrad.numeric.oracle.arrays import OracleError
from showgrad.numeric.oracle.running import Oracle, torch_function_of

__all__ = ["Oracle", "OracleError", "torch_function_of"]

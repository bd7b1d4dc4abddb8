"""The user's function, run by PyTorch."""

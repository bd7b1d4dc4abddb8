"""Evaluation of a function's syntax tree over symbolic tensors."""

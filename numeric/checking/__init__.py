"""Checking a person's gradient, written as claims or as code, against the model's true one."""

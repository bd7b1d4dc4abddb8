"""Checking the equations in LaTeX notes. What is read becomes ordinary claims."""

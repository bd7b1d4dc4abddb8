"""The plan that all back ends print."""

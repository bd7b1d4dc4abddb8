"""Printers of the plan."""

"""The whole catalog, with every derived result, as one document."""

"""A model's nodes as mathematics: the symbols, matrix notation, and index notation."""

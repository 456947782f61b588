"""Ops that only Paddle has and no backend speeds up. The `host` target runs their NumPy references."""

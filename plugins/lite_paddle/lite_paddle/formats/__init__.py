"""Paddle's files, parsed into one neutral `Program`. Nothing here knows what an operator computes."""

"""Suppressing overlapping boxes, for the detection operators of several formats."""

from lite_core.ops.overlaps import greedy_suppression

__all__ = ["greedy_suppression"]

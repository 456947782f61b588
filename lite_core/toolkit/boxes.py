"""Building blocks for the detection operators of several formats."""

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.ops.overlaps import greedy_suppression
from lite_core.toolkit.formulas import flat, nonzero

__all__ = ["greedy_suppression", "is_counted", "least_score_above", "true_positions"]


def least_score_above(threshold: float, dtype: np.dtype) -> float:
    """The `least_score` that lets the same scores pass as `score > threshold` does. Thresholds are float32."""
    wide = np.promote_types(dtype, np.float32).type
    with np.errstate(over="ignore"):
        limit = wide(np.float32(threshold))
        return np.nan if limit == np.inf else float(np.nextafter(limit, wide(np.inf)))


def is_counted(b: GraphBuilder, positions: Value, counts: Value) -> Value:
    """Which of the padded positions[..., bound] are real, given their counts[...]."""
    return b.binary("less_than", b.arange(positions.shape[-1]), b.unsqueeze(counts, [-1]))


def true_positions(b: GraphBuilder, mask: Value) -> Value:
    """Where the flattened mask is true."""
    return b.squeeze(nonzero(b, flat(b, mask)), [1])

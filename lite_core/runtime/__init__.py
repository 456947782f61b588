"""From a graph to results: placement, memory planning, recording and replay."""

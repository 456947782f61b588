"""From a placed graph to results: memory planning, recording and replay."""

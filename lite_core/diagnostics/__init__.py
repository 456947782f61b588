"""Looking inside a slow or wrong model: what the `lite` commands call."""

from lite_core.diagnostics.benchmark import bench
from lite_core.diagnostics.difference import diff
from lite_core.diagnostics.drawing import draw
from lite_core.diagnostics.inspection import inspect
from lite_core.diagnostics.installation import list_plugins, op_table
from lite_core.diagnostics.profiling import profile
from lite_core.diagnostics.samples import random_inputs

__all__ = ["bench", "diff", "draw", "inspect", "list_plugins", "op_table", "profile", "random_inputs"]

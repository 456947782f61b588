"""Tools for testing kernels, ours and anyone's."""

from lite_core.testing.arena import Arena, Case, Report, check, single_op
from lite_core.testing.cases import conformance_cases
from lite_core.testing.guards import guarded

__all__ = ["Arena", "Case", "Report", "check", "conformance_cases", "guarded", "single_op"]

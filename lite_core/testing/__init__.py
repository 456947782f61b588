"""Tools for testing kernels, ours and anyone's."""

from lite_core.testing.cases import Case, conformance_cases
from lite_core.testing.checking import check
from lite_core.testing.guards import guarded
from lite_core.testing.harness import Arena, Report
from lite_core.testing.trials import single_op

__all__ = ["Arena", "Case", "Report", "check", "conformance_cases", "guarded", "single_op"]

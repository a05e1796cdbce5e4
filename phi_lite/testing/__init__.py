"""The conformance kit: holds a backend's kernels to the reference, on the cases that break peers.

Only `suite` needs pytest.
"""

from ._case import Case
from ._runner import check, check_case
from ._suite import suite

__all__ = ["Case", "check", "check_case", "suite"]

Case.__module__ = __name__

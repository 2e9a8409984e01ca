"""The rows for features that only acp-harness has, or that no two agents do alike."""

from conformance.bench.table import Rows

ROWS = Rows()

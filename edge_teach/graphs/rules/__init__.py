"""One backward rule for each operator. Importing a file registers its rules."""

from edge_teach.graphs.rules import convolution, dense, elementwise, pooling, shapes  # noqa: F401
from edge_teach.graphs.rules.registry import NORMS, RULES

__all__ = ["NORMS", "RULES"]

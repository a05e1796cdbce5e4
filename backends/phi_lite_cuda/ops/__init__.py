"""The kernels. Each plans its launches from shapes and strides alone, and remembers the plan."""

from . import boolean_mask, compact, count_nonzero, gather, masked_scatter, scatter, where

__all__ = [
    "boolean_mask",
    "compact",
    "count_nonzero",
    "gather",
    "masked_scatter",
    "scatter",
    "where",
]

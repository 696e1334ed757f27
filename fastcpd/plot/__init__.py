"""Matplotlib figures of fits and their diagnostics. None is shown: that is left to the caller."""

from fastcpd.plot.diagnostics import convergence, outliers, rank_scan
from fastcpd.plot.factors import components

__all__ = ["components", "convergence", "outliers", "rank_scan"]

"""Matplotlib figures of fits and their diagnostics. Each function returns its figure and does not show it."""

from fastcpd.plot.diagnostics import convergence, outliers, rank_scan
from fastcpd.plot.factors import components

__all__ = ["components", "convergence", "outliers", "rank_scan"]

"""Constraints and penalties on factors, and how the `constraints` argument assigns them."""

from fastcpd.constraints.assignment import Assignment, Constraints, by_mode
from fastcpd.constraints.base import Constraint
from fastcpd.constraints.bounds import Box, NonNegative
from fastcpd.constraints.given import Custom, Fixed
from fastcpd.constraints.normalised import Orthonormal, Simplex
from fastcpd.constraints.penalties import L1, GroupLasso, Ridge, Smooth
from fastcpd.constraints.shapes import Monotone, TopK, Unimodal

__all__ = [
    "L1",
    "Assignment",
    "Box",
    "Constraint",
    "Constraints",
    "Custom",
    "Fixed",
    "GroupLasso",
    "Monotone",
    "NonNegative",
    "Orthonormal",
    "Ridge",
    "Simplex",
    "Smooth",
    "TopK",
    "Unimodal",
    "by_mode",
]

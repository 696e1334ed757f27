"""Constraints and penalties on factors, and how the `constraints` argument assigns them."""

from fastcpd.constraints.assignment import Assignment, Constraints, by_mode
from fastcpd.constraints.kinds import (
    L1,
    Box,
    Constraint,
    Custom,
    Fixed,
    GroupLasso,
    Monotone,
    NonNegative,
    Orthonormal,
    Ridge,
    Simplex,
    Smooth,
    TopK,
    Unimodal,
)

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

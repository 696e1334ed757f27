"""The constraints and penalties of one column of a factor, as a record that kernels read.

A `TERM` describes that column's term of the objective: bounds, L1 and ridge, and at most one proximal map that
couples the column's entries, which is its `form`.
"""

import numpy as np

# Penalties come before sets, which start at TOP_K. Kernels leave a HELD column alone: it is fixed, or Python moves it.
FREE, HELD, SMOOTH, GROUP_LASSO, TOP_K, RISING, FALLING, UNIMODAL, SIMPLEX = range(9)

TERM = np.dtype(
    [
        ("lower", np.float64),
        ("upper", np.float64),
        ("l1", np.float64),
        ("ridge", np.float64),
        ("form", np.intp),
        ("amount", np.float64),  # the strength of SMOOTH and GROUP_LASSO, and the k of TOP_K
        ("in_ball", np.intp),  # whether its norm is held to at most 1
    ]
)
_UNCONSTRAINED = np.array([(-np.inf, np.inf, 0, 0, FREE, 0, False)], TERM)


def unconstrained(columns: int) -> np.ndarray:
    """Terms that ask nothing."""
    return _UNCONSTRAINED.repeat(columns)

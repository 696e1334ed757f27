"""Offsets as components: one for each mode, which is free in that mode and all ones in the others."""

import copy

from fastcpd.constraints.assignment import Stacks
from fastcpd.constraints.base import Constraint
from fastcpd.constraints.bounds import Box


def _on_first(constraint: Constraint, rank: int) -> Constraint:
    narrowed = copy.copy(constraint)
    vars(narrowed)["columns"] = tuple(constraint.members(rank))
    return narrowed


def with_offsets(stacks: Stacks, rank: int) -> Stacks:
    """The constraints of a model whose `rank` components have `stacks`, and are followed by the offsets."""
    order = len(stacks)
    return tuple(
        (*(_on_first(each, rank) for each in stack), Box(1, 1, [n - order for n in range(order) if n != mode]))
        for mode, stack in enumerate(stacks)
    )

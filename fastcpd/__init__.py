"""Fast canonical polyadic (CP, PARAFAC) decomposition of tensors."""

from fastcpd import compat, kernels, losses, plot, solvers, storage
from fastcpd.algebra.contractions import mode_dot, mttkrp, multi_mode_dot
from fastcpd.algebra.evaluation import predict, to_tensor
from fastcpd.algebra.products import identity_tensor, khatri_rao, khatri_rao_except, kron, outer
from fastcpd.algebra.unfolding import fold, unfold
from fastcpd.analysis.consistency import core_consistency
from fastcpd.analysis.export import to_xarray
from fastcpd.analysis.matching import match
from fastcpd.analysis.outliers import outliers
from fastcpd.analysis.rank.scan import WeakEvidenceWarning, select_rank
from fastcpd.constraints import (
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
from fastcpd.fitting.cp import cp
from fastcpd.fitting.impute import impute
from fastcpd.fitting.project import project
from fastcpd.fitting.results import CPResult, TuckerResult
from fastcpd.fitting.tucker import tucker
from fastcpd.fitting.warnings import ConvergenceWarning, DegeneracyWarning, UnobservedWarning
from fastcpd.io.files import read_tensor, write_tensor
from fastcpd.io.fits import load, save
from fastcpd.models import CPModel, TuckerModel
from fastcpd.precompile import warmup
from fastcpd.tensors.coo import COO

__version__ = "0.2.0"

__all__ = [
    "COO",
    "L1",
    "Box",
    "CPModel",
    "CPResult",
    "Constraint",
    "ConvergenceWarning",
    "Custom",
    "DegeneracyWarning",
    "Fixed",
    "GroupLasso",
    "Monotone",
    "NonNegative",
    "Orthonormal",
    "Ridge",
    "Simplex",
    "Smooth",
    "TopK",
    "TuckerModel",
    "TuckerResult",
    "Unimodal",
    "UnobservedWarning",
    "WeakEvidenceWarning",
    "compat",
    "core_consistency",
    "cp",
    "fold",
    "identity_tensor",
    "impute",
    "kernels",
    "khatri_rao",
    "khatri_rao_except",
    "kron",
    "load",
    "losses",
    "match",
    "mode_dot",
    "mttkrp",
    "multi_mode_dot",
    "outer",
    "outliers",
    "plot",
    "predict",
    "project",
    "read_tensor",
    "save",
    "select_rank",
    "solvers",
    "storage",
    "to_tensor",
    "to_xarray",
    "tucker",
    "unfold",
    "warmup",
    "write_tensor",
]

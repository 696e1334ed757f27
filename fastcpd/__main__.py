"""`python -m fastcpd`: fit a tensor from the command line."""

import argparse
import re
import sys
import warnings
from pathlib import Path
from typing import NoReturn

import numpy as np

import fastcpd as fc
from fastcpd.data.intake import as_blocks, complete_storage
from fastcpd.io.files import read_and_describe
from fastcpd.io.paths import writable_target
from fastcpd.losses import NAMED
from fastcpd.runtime.clock import on_first_compile, stopwatch
from fastcpd.storage.scans import count_cells
from fastcpd.tensors.coo import as_tensor

_PLANTED_SHAPE, _PLANTED_RANK, _PLANTED_NOISE = (40, 30, 20), 3, 0.01  # small enough to fit at once
_PLANTED_RATE = 100  # scales the Poisson rates, so that the counts are large enough to show the components
_ARGUMENT = re.compile(r"\b(modes|values|order|decimal|index_base)=(\[.*?\]|'.*?'|\d+)")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastcpd: error: {' '.join(message.split())}\n")


def _parser() -> _Parser:
    parser = _Parser(prog="python -m fastcpd", description="Fit a CP decomposition to a tensor.")
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a tensor file or a table; without one, a generated tensor is fitted"
    )
    parser.add_argument("--rank", type=int, metavar="R", help="the number of components; needed with FILE")
    parser.add_argument("--nonnegative", action="store_true", help="keep every factor nonnegative")
    parser.add_argument("--starts", type=int, default=1, metavar="N", help="keep the best of N starts (default: 1)")
    parser.add_argument("--loss", choices=tuple(NAMED), default="gaussian", help="poisson is for counts")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the random start (default: 0)")
    parser.add_argument("--index-base", type=int, choices=(0, 1), help="the first index in FILE (default: detected)")
    parser.add_argument("--modes", nargs="+", metavar="NAME", help="a table's column for each mode, or: matrix")
    parser.add_argument("--values", nargs="+", metavar="NAME", help="a table's column of values")
    parser.add_argument("--order", choices=("C", "F"), help="of a matrix file: C from pyttb, F from the Tensor Toolbox")
    parser.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="a table's decimal mark: . or ,")
    parser.add_argument("--output", type=Path, metavar="OUT", help="save the fit to this .npz file, for fastcpd.load")
    return parser


def _planted(loss: str) -> tuple[np.ndarray, str]:
    """A tensor of known low rank, for a run with no file, and its description."""
    rng = np.random.default_rng(2027)
    signal = np.einsum("ir,jr,kr->ijk", *(rng.random((length, _PLANTED_RANK)) for length in _PLANTED_SHAPE))
    if NAMED[loss].nonnegative:
        return rng.poisson(_PLANTED_RATE * signal), f"planted rank {_PLANTED_RANK} counts"
    noise = rng.standard_normal(_PLANTED_SHAPE)
    noise *= _PLANTED_NOISE * np.linalg.norm(signal) / np.linalg.norm(noise)
    return signal + noise, f"planted rank {_PLANTED_RANK} with {_PLANTED_NOISE:.0%} noise"


def _column_names(words: list[str] | None) -> list[str] | None:
    """Names may be separate arguments, or one argument with commas."""
    return words[0].split(",") if words and len(words) == 1 else words


def _read_data(options: argparse.Namespace) -> tuple[np.ndarray | fc.COO, str]:
    """The tensor in the file, and how it was read."""
    modes = "matrix" if options.modes == ["matrix"] else _column_names(options.modes)
    is_one = modes != "matrix" and len(options.values or ()) == 1
    values = options.values[0] if is_one else _column_names(options.values)
    layout = {name: getattr(options, name) for name in ("index_base", "order", "decimal")}
    try:
        tensor, how = read_and_describe(options.file, True, shape=None, modes=modes, values=values, **layout)
    except OSError as error:
        raise ValueError(f"cannot read {options.file}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(_ARGUMENT.sub(_as_option, str(error))) from None
    return fc.to_tensor(tensor) if isinstance(tensor, fc.CPModel) else tensor, how


def _as_option(argument: re.Match[str]) -> str:
    """`modes=['i', 'j']` in a message, rewritten as `--modes 'i' 'j'`."""
    return f"--{argument[1].replace('_', '-')} {argument[2].strip('[]').replace(', ', ' ')}"


def _check_output(output: Path, file: str | None) -> None:
    """Refuse a bad `--output` before the fit, so that no work is lost."""
    if writable_target(output).exists() and file and Path(file).exists() and output.samefile(file):
        raise ValueError(f"--output would overwrite the tensor in {file}")


def _announce_compiling() -> None:
    print("compiling kernels; they are cached for later runs", file=sys.stderr, flush=True)


def _count_missing(tensor: np.ndarray | fc.COO, dtype: np.dtype) -> int:
    if isinstance(tensor, np.ndarray) and dtype.kind == "c":  # the real storages refuse it
        return int(np.count_nonzero(np.isnan(tensor)))
    return count_cells(complete_storage(as_blocks(tensor) or as_tensor(tensor, 2), dtype), np.isnan)


def _report(tensor: np.ndarray | fc.COO, name: str, fit: fc.CPResult, options: argparse.Namespace) -> None:
    weights = fit.model.weights
    stored = f", {tensor.nnz} entries" if isinstance(tensor, fc.COO) else ""
    print(f"tensor          {name}, {' x '.join(map(str, tensor.shape))}, {tensor.dtype}{stored}")
    if missing := _count_missing(tensor, weights.dtype):
        print(f"missing         {missing} cells")
    kind = ", nonnegative" * options.nonnegative if fit.loss.least_squares else f", {type(fit.loss).__name__}"
    print(f"rank            {len(weights)}{kind}")
    if not fit.loss.least_squares:
        print(f"objective       {fit.objective:.10g}")
    print(f"relative error  {fit.rel_error:.7g}")
    print(f"fit             {1 - fit.rel_error:.7f}")
    print(f"sweeps          {fit.n_iter} ({'converged' if fit.converged else 'not converged'})")
    if options.starts > 1:
        objectives = ", ".join(f"{start.objective:.7g}" for start in fit.starts)
        print(f"starts          {len(fit.starts)}, with objectives {objectives}")


def _run(options: argparse.Namespace) -> None:
    if options.output:
        _check_output(options.output, options.file)
    tensor: np.ndarray | fc.COO
    if options.file is None:
        (tensor, name), how = _planted(options.loss), None
    else:
        (tensor, how), name = _read_data(options), options.file
    rank = _PLANTED_RANK if options.rank is None else options.rank
    constraints = fc.NonNegative() if options.nonnegative else None
    with on_first_compile(_announce_compiling), stopwatch() as clock, warnings.catch_warnings(record=True) as caught:
        fit = fc.cp(tensor, rank, constraints=constraints, loss=options.loss, n_starts=options.starts, rng=options.seed)
        seconds = clock.working
    if how:
        print(f"read as         {how}")
    _report(tensor, name, fit, options)
    print(f"time            {seconds:.3f} s, and {clock.compiling:.1f} s to compile or load kernels")
    for warning in caught:
        print(f"fastcpd: warning: {warning.message}", file=sys.stderr)
    if options.output:
        fc.save(options.output, fit)
        print(f"saved           {options.output}")


def main(argv: list[str] | None = None) -> None:
    """Run the command with the arguments `argv`, by default the process's own. Bad input exits with status 2."""
    parser = _parser()
    options = parser.parse_args(argv)
    if options.file is not None and options.rank is None:
        parser.error("--rank is needed with a file")
    for name, least in ("seed", 0), ("starts", 1):
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}, not {getattr(options, name)}")
    try:
        _run(options)
    except (ValueError, TypeError, MemoryError, OSError) as error:
        parser.error(str(error) or "out of memory")
    except KeyboardInterrupt:
        parser.exit(130, "fastcpd: interrupted\n")


if __name__ == "__main__":
    main()

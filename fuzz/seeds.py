"""Valid files to start from, made by fastcpd's own writers."""

import dataclasses
import datetime
import decimal
import gzip
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd

import fastcpd as fc

RNG = np.random.default_rng(0)
MODEL = fc.CPModel(np.array([2.0, 0.5]), [RNG.integers(1, 9, (length, 2)) / 4 for length in (3, 2, 4)])
DENSE = np.einsum("r,ir,jr,kr->ijk", MODEL.weights, *MODEL.factors)
KNOWN = RNG.random(DENSE.shape) < 0.8
SPARSE = fc.COO.from_dense(DENSE * KNOWN)
LABELS = [
    ["a", "日本", "c"],
    np.array(["a", None, "é"], np.dtypes.StringDType(na_object=None)),
    np.array(["2020-01-01", "NaT", "2021-03-04"], "M8[s]"),
    np.array([np.float32(0.1), np.str_("a"), np.timedelta64(3, "h")], object),
    np.array([np.nan, b"\xff", decimal.Decimal("1.10")], object),
    [datetime.date(2020, 2, 29), datetime.time(1, 2), datetime.timedelta(1, 2, 3)],
    [datetime.datetime.min, pd.NA, pd.NaT],
    [pd.Timedelta(5), pd.Period("2020Q1"), pd.Interval(0.5, 1.5)],
    pd.date_range("2021-10-31 01:00", periods=3, freq="h", tz="Europe/Oslo"),
    pd.MultiIndex.from_product([["a", "b", "c"], [1]]),
]


def text(folder: Path) -> None:
    for number, tensor in enumerate([SPARSE, DENSE, MODEL, fc.COO([], [], (2, 2**62))]):
        fc.write_tensor(folder / f"seed{number}.tns", tensor)
        fc.write_tensor(folder / f"seed{number}.tns.gz", tensor)
    entries = (folder / "seed0.tns").read_text().split("\n", 4)[4]
    (folder / "seed.tns").write_text("# a comment\n" + entries)
    (folder / "seed.csv").write_text("i,j,k,value\n" + entries.replace(" ", ","))
    (folder / "seed.tsv").write_text('i\tk\tvalue\n"a b"\t1\t0.5\nc\t2\tNA\nc\t2\t6.730\n')


def numpy(folder: Path) -> None:
    for number, array in enumerate([DENSE, DENSE.T.astype(">f4"), KNOWN]):
        fc.write_tensor(folder / f"seed{number}.npy", array)
        fc.write_tensor(folder / f"seed{number}.npy.gz", array)
    fc.write_tensor(folder / "seed0.npz", SPARSE)
    fc.write_tensor(folder / "seed1.npz", fc.COO([[1, 2**61]], np.float32([1])))
    (folder / "seed.npz.gz").write_bytes(gzip.compress((folder / "seed0.npz").read_bytes()))


def load(folder: Path) -> None:
    brief = {"tol": 0, "max_iter": 2}
    plain = fc.cp(DENSE, 2, **brief)
    stacks = [
        {0: [fc.Box(0, 9), fc.L1(0.1, columns=[1])], 1: fc.Fixed([1, 2], columns=0), 2: fc.Smooth(0.1)},
        {0: fc.Simplex(1), 1: fc.Custom(lambda column, _: column), 2: [fc.TopK(2, 0), fc.Monotone(columns=1)]},
    ]
    fits = [
        MODEL,
        fc.TuckerModel(np.ones((1, 1025), np.float32), [np.ones((2, 1)), fc.models.identity(1025, np.dtype(float))]),
        fc.cp(DENSE.astype(np.float32), 2, n_starts=2, **brief),
        fc.cp(DENSE, 2, loss="poisson", **brief),
        fc.cp(SPARSE, 2, observed="stored", entry_weights=np.arange(SPARSE.nnz) % 5, **brief),
        fc.cp(da.from_array(DENSE), 2, observed=np.array([1, 0, 1, 1]).reshape(1, 1, 4), **brief),
        fc.tucker(DENSE, (2, 1, 2), observed=KNOWN, **brief),
        *(fc.cp(DENSE, 2, constraints=stack, observed=KNOWN, **brief) for stack in stacks),
    ]
    for labels in LABELS:
        setting = dataclasses.replace(plain.setting, labels={"a": np.array(labels), 7: None, ("c", 1): np.arange(4)})
        fits.append(dataclasses.replace(plain, setting=setting))
    for number, fit in enumerate(fits):
        fc.save(folder / f"seed{number}.npz", fit)


SEEDS = {"text": text, "numpy": numpy, "load": load}

"""The benchmarks. Every tracked figure is a ratio of two measurements from one run.

A suite is a subclass of `harness.suite.Suite`. asv runs the suites, and so does `python -m benchmarks.report`.

harness/   data, the peers' solvers, and the two ways to compare: `timing.compare` and `racing.race`
kernels/   the dense kernels
fits/      fits of data in memory: a sweep, time to the same error, memory, start-up, rank choice, the adapters
sparse/    sparse sweeps, the sparse MTTKRP, and building or reading a `COO`
scale/     mapped files, Dask and arrays of other libraries
survey/    every public call, on inputs drawn at random
report/    the command that writes the manual's tables
"""

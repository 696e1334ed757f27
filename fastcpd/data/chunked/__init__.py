"""Data that is never whole in memory: Dask arrays and mapped files."""
